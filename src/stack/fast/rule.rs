//! Rules for unwinding: how to get from one frame's registers to its caller's.
//!
//! The canonical frame address (CFA) is the value that the stack pointer had in the caller.

#![deny(unsafe_code)]

use super::Registers;

const WORD: usize = size_of::<usize>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Nearly every frame has this kind.
    Plain(Shape),
    /// gcc has realigned the stack. The frame pointer points at the caller's, and the CFA is stored
    /// `below` bytes under that.
    Realigned { below: u8 },
    /// The kernel's frame under a signal handler, whose stack pointer is at a `ucontext_t`.
    Signal,
    /// The outermost frame of a thread.
    Root,
    /// The tables have no rule for the frame, or none of these kinds.
    Unknown,
}

impl Rule {
    /// The CFA lies `cfa` bytes from the stack pointer, or from the frame pointer. The return address is
    /// saved `pc` bytes from the CFA, and the caller's frame pointer, if it is saved, `fp` bytes.
    pub fn plain(from_fp: bool, cfa: i64, pc: i64, fp: Option<i64>) -> Option<Self> {
        let words_below = |bytes: i64| {
            let words = u64::try_from(-(bytes / 8)).ok()?;
            (bytes % 8 == 0 && (1..1 << SLOT_BITS).contains(&words)).then_some(words)
        };
        if cfg!(target_arch = "x86_64") && pc != -8 {
            return None;
        }
        let flags = if from_fp { FROM_FP } else { FROM_SP } + u64::from(fp.is_some()) * SAVES_FP;
        let slots = words_below(fp.unwrap_or(pc))? << SLOT_BITS | words_below(pc)?;
        Some(Self::Plain(Shape(u64::from(u32::try_from(cfa).ok()?) << 32 | slots << 4 | flags)))
    }

    /// The registers of the frame's caller. `read` gives a word of the stack, if it can be read.
    pub fn step(
        self,
        frame: Registers,
        mut read: impl FnMut(usize) -> Option<usize>,
    ) -> Option<Registers> {
        match self {
            Self::Plain(shape) => {
                let slots = shape.slots(frame.sp, frame.fp);
                let fp = if shape.saves_fp() { read(slots.fp)? } else { frame.fp };
                Some(Registers { pc: Registers::plain(read(slots.pc)?), sp: slots.caller_sp, fp })
            }
            Self::Realigned { below } => {
                let sp = read(frame.fp.wrapping_sub(below.into()))?;
                Some(Registers { pc: read(sp.wrapping_sub(WORD))?, sp, fp: read(frame.fp)? })
            }
            Self::Signal if cfg!(target_arch = "x86_64") => {
                // The saved `pc` is exact. One more than that is looked up as a return address is.
                let mut saved = |offset| read(frame.sp.wrapping_add(offset));
                let (fp, sp, pc) = (saved(120)?, saved(160)?, saved(168)?);
                Some(Registers { pc: pc.wrapping_add(1), sp, fp })
            }
            _ => None,
        }
    }

    /// A plain rule's word is its shape. Any other has neither `FROM_SP` nor `FROM_FP`, and is not 0.
    pub fn to_bits(self) -> u64 {
        match self {
            Self::Plain(shape) => shape.0,
            Self::Realigned { below } => u64::from(below) << 32 | 0x10,
            Self::Signal => 0x20,
            Self::Root => 0x30,
            Self::Unknown => 0x40,
        }
    }

    pub fn from_bits(bits: u64) -> Self {
        match bits & 0xf0 {
            _ if Shape(bits).is_plain() => Self::Plain(Shape(bits & !SPARE_BIT)),
            0x10 => Self::Realigned { below: (bits >> 32) as u8 },
            0x20 => Self::Signal,
            0x30 => Self::Root,
            _ => Self::Unknown,
        }
    }
}

/// The layout of a plain frame, in one word, so that the unwind loops need only one register for it.
///
/// Bits 32-63 are the bytes from the base register to the CFA. Bits 18-31 and 4-17 say how many words
/// below the CFA the frame pointer and the return address are saved. Bits 0-3 are the flags below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape(pub u64);

const FROM_SP: u64 = 1;
const FROM_FP: u64 = 2;
const SAVES_FP: u64 = 4;
/// No rule's word has this bit, so the cache can use it.
pub const SPARE_BIT: u64 = 8;
const SLOT_BITS: u32 = 14;

/// Where a frame keeps its caller's registers.
pub struct Slots {
    pub caller_sp: usize,
    pub pc: usize,
    /// The same as `pc` unless the shape `saves_fp`.
    pub fp: usize,
}

impl Shape {
    /// False if the word is that of another kind of rule, or of none.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & (FROM_SP | FROM_FP) != 0
    }

    /// Whether it is plain, and the frame always has the same size.
    #[inline(always)]
    pub fn is_fixed(self) -> bool {
        self.0 & FROM_SP != 0
    }

    /// The bytes from its base register to the CFA.
    #[inline(always)]
    pub fn cfa_offset(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline(always)]
    pub fn uses_fp(self) -> bool {
        self.0 & FROM_FP != 0
    }

    #[inline(always)]
    pub fn saves_fp(self) -> bool {
        self.0 & SAVES_FP != 0
    }

    /// On x86-64, whether the frame pointer is saved right under the return address.
    #[inline(always)]
    pub fn saves_fp_first(self) -> bool {
        self.0 as u32 >> (4 + SLOT_BITS) == 2
    }

    /// The results are not checked against the stack's bounds.
    #[inline(always)]
    pub fn slots(self, sp: usize, fp: usize) -> Slots {
        let base = std::hint::select_unpredictable(self.uses_fp(), fp, sp);
        let caller_sp = base.wrapping_add(self.cfa_offset());
        // x86-64's `call` always puts the return address one word below the CFA.
        let words = if cfg!(target_arch = "x86_64") {
            1
        } else {
            (self.0 >> 4) as usize % (1 << SLOT_BITS)
        };
        Slots { caller_sp, pc: caller_sp.wrapping_sub(8 * words), fp: self.fp_slot(caller_sp) }
    }

    #[inline(always)]
    pub fn fp_slot(self, caller_sp: usize) -> usize {
        caller_sp.wrapping_sub(8 * (self.0 as u32 >> (4 + SLOT_BITS)) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: Registers = Registers { pc: 1, sp: 0x1000, fp: 0x1040 };

    /// Steps on a stack that has only these words, by a rule that has been through the cache's word.
    fn step(rule: Rule, words: &[(usize, usize)]) -> Option<[usize; 3]> {
        let read = |address| Some(words.iter().find(|word| word.0 == address)?.1);
        let caller = Rule::from_bits(rule.to_bits() | SPARE_BIT).step(FRAME, read)?;
        Some([caller.pc, caller.sp, caller.fp])
    }

    #[test]
    fn each_kind_of_rule_finds_the_caller() {
        let from_sp = Rule::plain(false, 32, -8, None).unwrap();
        assert_eq!(step(from_sp, &[(0x1018, 7)]), Some([7, 0x1020, 0x1040]));
        let from_fp = Rule::plain(true, 16, -8, Some(-16)).unwrap();
        assert_eq!(step(from_fp, &[(0x1040, 0x2000), (0x1048, 7)]), Some([7, 0x1050, 0x2000]));
        let realigned = [(0x1028, 0x1100), (0x10f8, 7), (0x1040, 0x2000)];
        assert_eq!(step(Rule::Realigned { below: 24 }, &realigned), Some([7, 0x1100, 0x2000]));
        let context = step(Rule::Signal, &[(0x1078, 0x2000), (0x10a0, 0x9000), (0x10a8, 6)]);
        assert_eq!(context, cfg!(target_arch = "x86_64").then_some([7, 0x9000, 0x2000]));
    }

    #[test]
    fn there_is_no_caller_without_a_rule_or_a_readable_slot() {
        assert_eq!([Rule::Root, Rule::Unknown].map(|rule| step(rule, &[(0x1000, 7)])), [None; 2]);
        assert_eq!(step(Rule::plain(true, 16, -8, Some(-16)).unwrap(), &[(0x1048, 7)]), None);
        assert_eq!(Rule::plain(false, -16, -8, None), None);
        assert_eq!(Rule::plain(false, 16, -8, Some(-12)), None);
    }
}
