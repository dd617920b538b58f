//! The tracker as a library for LD_PRELOAD. It needs the `preload` feature.

memledger::install!(capture = [malloc, mmap]);
