//! Quick hashes for the tracker's tables.

use std::hash::{BuildHasherDefault, Hasher};

/// An odd constant with well-spread bits: 2^64 over the golden ratio.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Spreads every bit of `value` over the result.
#[inline(always)]
pub fn mix(value: u64) -> u64 {
    let wide = u128::from(value ^ 0x243f_6a88_85a3_08d3).wrapping_mul(u128::from(SPREAD));
    (wide as u64) ^ (wide >> 64) as u64
}

/// Hashes `bytes` on top of `seed`.
#[inline]
pub fn of_bytes(seed: u64, bytes: impl AsRef<[u8]>) -> u64 {
    let (words, rest) = bytes.as_ref().as_chunks::<8>();
    let start = mix(seed).wrapping_add(bytes.as_ref().len() as u64);
    let hash = words.iter().fold(mix(start), |hash, word| mix(hash ^ u64::from_le_bytes(*word)));
    mix(hash ^ rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

/// A hasher for keys made of integers.
#[derive(Clone, Copy, Default)]
pub struct Mixer(u64);

impl Hasher for Mixer {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u32(&mut self, value: u32) {
        self.write_u64(value.into());
    }

    #[inline]
    fn write_u64(&mut self, value: u64) {
        self.0 = mix(self.0 ^ value);
    }

    #[inline]
    fn write_usize(&mut self, value: usize) {
        self.write_u64(value as u64);
    }
}

/// A map that needs no random seed, and so no thread-local and no system call.
pub type Map<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<Mixer>>;

/// An empty [`Map`], for statics.
pub const fn new_map<K, V>() -> Map<K, V> {
    Map::with_hasher(BuildHasherDefault::new())
}
