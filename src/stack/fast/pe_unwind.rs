//! Working out a [`Rule`] from a PE image's unwind data, as Microsoft's "x64 exception handling"
//! describes it.

use super::rule::Rule;
use crate::sys::image;

const RBP: u8 = 5;
const HAS_CHAIN: u8 = 4;
const MAX_CHAIN: usize = 32;

/// A function's start and end, and its unwind info, as offsets from the image's base.
type FunctionEntry = [u32; 3];

/// # Safety
/// `base` is that of a module which stays loaded during the call.
pub unsafe fn rule_at(base: usize, address: usize) -> Rule {
    // SAFETY: the caller's promise.
    unsafe { interpret(base, address) }.unwrap_or(Rule::Unknown)
}

/// A module's headers already tell its builds apart.
///
/// # Safety
/// None. It has the signature of its counterpart for ELF.
pub unsafe fn fingerprint(base: usize, _address: usize) -> u64 {
    crate::hash::mix(base as u64)
}

/// Undoes the prologue step by step, keeping the stack pointer as an offset from a register.
///
/// # Safety
/// As for [`rule_at`].
unsafe fn interpret(base: usize, address: usize) -> Option<Rule> {
    // SAFETY: the caller's promise. The exception directory is a sorted array of entries.
    let entries = unsafe { image::directory::<FunctionEntry>(base, image::EXCEPTIONS) };
    let place = u32::try_from(address.checked_sub(base)?).ok()?;
    let mut entry = *entries.get(entries.partition_point(|entry| entry[1] <= place))?;
    // Only a stopped thread can be inside a prologue.
    let mut done = place.checked_sub(entry[0])?;
    let (mut from_fp, mut offset, mut saved_fp) = (false, 0i64, None);
    for _ in 0..MAX_CHAIN {
        let info = Some(base + entry[2] as usize).filter(|info| info.is_multiple_of(4))?;
        // SAFETY: an entry points at a header, which that many codes follow.
        let ([flags, prologue_bytes, count, frame], mut codes) = unsafe {
            let header = (info as *const [u8; 4]).read();
            (header, std::slice::from_raw_parts((info + 4) as *const [u8; 2], header[2].into()))
        };
        while let [[end, code], operands @ ..] = codes {
            let (operation, argument) = (code & 15, code >> 4);
            let length = match (operation, argument) {
                (1, 0) | (4 | 8, _) => 1,
                (1 | 5 | 9, _) => 2,
                _ => 0,
            };
            let operand = operands
                .get(..length)?
                .iter()
                .rev()
                .fold(0, |sum, it| sum << 16 | i64::from(u16::from_le_bytes(*it)));
            codes = &operands[length..];
            match (operation, argument) {
                _ if u32::from(*end) > done && done < prologue_bytes.into() => {}
                (0, register) => {
                    (saved_fp, offset) =
                        (saved_fp.or((register == RBP).then_some(offset)), offset + 8)
                }
                (1, 0) => offset += 8 * operand,
                (1, _) => offset += operand,
                (2, words) => offset += 8 * (i64::from(words) + 1),
                (3, _) if frame & 15 == RBP => (from_fp, offset) = (true, -i64::from(frame & 0xf0)),
                // A register that is saved by a move. A rule has no room for that if it is rbp.
                (4 | 5, register) if register != RBP => {}
                // An epilogue's position, or a vector register.
                (6 | 8 | 9, _) => {}
                _ => return None,
            }
        }
        if flags >> 3 & HAS_CHAIN == 0 {
            let cfa = offset + 8;
            return Rule::plain(from_fp, cfa, -8, saved_fp.map(|saved| saved - cfa));
        }
        // SAFETY: the entry of the code that this is a part of follows an even number of codes.
        entry = unsafe {
            ((info + 4 + 2 * usize::from(count).next_multiple_of(2)) as *const FunctionEntry).read()
        };
        done = u32::MAX;
    }
    None
}
