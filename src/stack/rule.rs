//! How to get from one frame to its caller's, packed into a word.

#![deny(unsafe_code)]

use super::Registers;

/// The low byte is the kind and two flags. Above it are three offsets in words: 24 bits from the
/// stack or frame pointer to the caller's stack pointer (the CFA), then 16 bits each from there
/// to the return address and to the saved frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub u64);

const KIND: u64 = 0x0f;
const PLAIN: u64 = 1;
const REALIGNED: u64 = 2;
const FROM_FP: u64 = 0x10;
const SAVES_FP: u64 = 0x20;

/// Where a frame keeps its caller's registers.
pub struct Slots {
    pub caller_sp: usize,
    pub pc: usize,
    /// Meaningful if the rule `saves_fp`.
    pub fp: usize,
}

impl Rule {
    /// The outermost frame of a thread.
    pub const ROOT: Self = Self(3);
    /// There is no rule, or none of a kind that is understood.
    pub const UNKNOWN: Self = Self(4);
    /// The kernel's frame under a signal handler.
    pub const SIGNAL: Self = Self(5);
    /// In a library that could be unloaded, so the address alone does not settle the rule.
    pub const UNLOADABLE: Self = Self(6);

    /// From offsets in bytes.
    pub fn plain(from_fp: bool, cfa: i64, pc: i64, fp: Option<i64>) -> Option<Self> {
        let words = |bytes: i64| (bytes % 8 == 0).then_some(bytes / 8);
        let narrow = |bytes| {
            Some(u64::from(i16::try_from(words(bytes)?).ok().filter(|&words| words <= 0)? as u16))
        };
        let cfa = words(cfa).filter(|words| (0..1 << 24).contains(words))? as u64;
        let flags = u64::from(from_fp) * FROM_FP + u64::from(fp.is_some()) * SAVES_FP;
        Some(Self(PLAIN | flags | cfa << 8 | narrow(pc)? << 32 | narrow(fp.unwrap_or(0))? << 48))
    }

    /// For a function of gcc's that aligns its stack: the CFA is stored `below` bytes under the
    /// frame pointer, which points at the saved one.
    pub fn realigned(below: u8) -> Self {
        Self(REALIGNED | u64::from(below) << 8)
    }

    /// The `below` of a [`Rule::realigned`].
    pub fn realignment(self) -> Option<usize> {
        (self.0 & KIND == REALIGNED).then_some((self.0 >> 8) as usize)
    }

    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & KIND == PLAIN
    }

    #[inline(always)]
    pub fn uses_fp(self) -> bool {
        self.0 & FROM_FP != 0
    }

    #[inline(always)]
    pub fn saves_fp(self) -> bool {
        self.0 & SAVES_FP != 0
    }

    /// Applies a plain rule. Nothing says that the results are on the stack.
    #[inline(always)]
    pub fn slots(self, frame: Registers) -> Slots {
        let base = std::hint::select_unpredictable(self.uses_fp(), frame.fp, frame.sp);
        let caller_sp = base.wrapping_add((self.0 as u32 as usize >> 8) * 8);
        let at = |shift: u32| {
            caller_sp.wrapping_add_signed(isize::from((self.0 >> shift) as i16).wrapping_mul(8))
        };
        Slots { caller_sp, pc: at(32), fp: at(48) }
    }
}
