//! The `install!` macro.

/// Makes memledger the global allocator. Put it at the top level of `main.rs`.
///
/// ```
/// memledger::install!();
/// # fn main() {}
/// ```
///
/// With `capture`, it also sees the memory of C libraries, mappings and GPUs. That is `all`, or a
/// list of `malloc`, `mmap`, `cuda` and `vulkan`. It works in executables on Linux with glibc;
/// elsewhere the report says that it does not.
///
/// ```
/// memledger::install!(capture = [malloc, vulkan]);
/// # fn main() {}
/// ```
///
/// To wrap another allocator, name it: `install!(inner = mimalloc::MiMalloc)`. One that is not a
/// unit struct needs its type too. It takes [`Settings`](crate::Settings) as well, all in any order.
///
/// ```
/// use memledger::{Mode, Settings};
/// use std::alloc::System;
///
/// memledger::install!(inner: System = System, settings = Settings::new().mode(Mode::Counters));
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! install {
    ($($options:tt)*) => {
        $crate::__install!(
            [::std::alloc::System = ::std::alloc::System] [$crate::Settings::new()] [] $($options)*
        );
    };
}

/// Takes one option at a time into the three brackets: the inner allocator, settings and sources.
#[doc(hidden)]
#[macro_export]
macro_rules! __install {
    ([$type:ty = $inner:expr] [$settings:expr] []) => {
        const _: () = {
            #[global_allocator]
            static MEMLEDGER: $crate::Tracker<$type> =
                $crate::Tracker::wrap($inner).with_settings($settings);
        };
    };
    ([$type:ty = $inner:expr] [$settings:expr] [$($source:ident)+]) => {
        const _: () = {
            #[global_allocator]
            static MEMLEDGER: $crate::Tracker<$crate::__private::Uncaptured<$type>> =
                $crate::Tracker::wrap($crate::__private::Uncaptured($inner))
                    .with_settings($settings)
                    .capturing(0 $(| $crate::__source!($source) as u8)+, $crate::__private::start_capture);
            // This crate may have been compiled for a dynamic link, and only the program for a static one.
            #[cfg(not(target_feature = "crt-static"))]
            mod memledger_symbols {
                $crate::__define_symbols!(dlsym);
                $($crate::__define_symbols!($source);)+
            }
        };
    };
    ($old:tt $settings:tt $sources:tt inner = $inner:path $(, $($rest:tt)*)?) => {
        $crate::__install!([$inner = $inner] $settings $sources $($($rest)*)?);
    };
    ($old:tt $settings:tt $sources:tt inner: $type:ty = $inner:expr $(, $($rest:tt)*)?) => {
        $crate::__install!([$type = $inner] $settings $sources $($($rest)*)?);
    };
    ($inner:tt $old:tt $sources:tt settings = $settings:expr $(, $($rest:tt)*)?) => {
        $crate::__install!($inner [$settings] $sources $($($rest)*)?);
    };
    ($inner:tt $settings:tt $old:tt capture = all $(, $($rest:tt)*)?) => {
        $crate::__install!($inner $settings [malloc mmap cuda vulkan] $($($rest)*)?);
    };
    ($inner:tt $settings:tt $old:tt capture = [$($source:ident),* $(,)?] $(, $($rest:tt)*)?) => {
        $crate::__install!($inner $settings [$($source)*] $($($rest)*)?);
    };
    ($inner:tt $settings:tt $old:tt capture = $source:ident $(, $($rest:tt)*)?) => {
        $crate::__install!($inner $settings [$source] $($($rest)*)?);
    };
    ($($wrong:tt)*) => {
        ::core::compile_error!("expected `capture = all`, `inner = Allocator` or `settings = ..`");
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __source {
    (malloc) => {
        $crate::__private::Source::Malloc
    };
    (mmap) => {
        $crate::__private::Source::Mmap
    };
    (cuda) => {
        $crate::__private::Source::Cuda
    };
    (vulkan) => {
        $crate::__private::Source::Vulkan
    };
    ($other:ident) => {
        ::core::compile_error!("`capture` takes `all`, or a list of malloc, mmap, cuda and vulkan")
    };
}

#[cfg(not(can_capture))]
#[doc(hidden)]
#[macro_export]
macro_rules! __define_symbols {
    ($source:ident) => {};
}
