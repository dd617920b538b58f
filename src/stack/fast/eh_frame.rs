//! Working out a [`Rule`] from a module's `.eh_frame`.
//!
//! gimli decodes the instructions. They are interpreted here, for just three registers, because
//! gimli's own unwind table needs more stack than a small thread has.

use super::rule::Rule;
use crate::{hash, internal};
use gimli::{
    BaseAddresses, CallFrameInstruction, EhFrame, EndianSlice, NativeEndian, Register,
    UnwindSection,
};

#[cfg(target_arch = "x86_64")]
const REGISTERS: [Register; 3] = [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA];
#[cfg(target_arch = "aarch64")]
const REGISTERS: [Register; 3] = [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30];
const SP: Register = REGISTERS[0];
const FP: Register = REGISTERS[1];
const RETURN: Register = REGISTERS[2];

/// # Safety
/// `index` is the address of the `.eh_frame_hdr` of a module that stays loaded during the call.
pub unsafe fn rule_at(index: usize, address: usize) -> Rule {
    // SAFETY: the caller's promise.
    let found = unsafe { find_entry(index, address) };
    let rule = found.and_then(|(section, offset)| interpret(section, offset, address as u64));
    // gimli's small fields overwrite the low bytes of stale pointers, which then aim at any mapping.
    internal::wipe_dead_frames::<1536>();
    // musl has no unwind tables, so each thread's stack ends in a frame without a rule.
    rule.unwrap_or(if cfg!(target_env = "musl") { Rule::Root } else { Rule::Unknown })
}

/// A hash of the unwind entry (FDE) for `address`. Much cheaper than computing the rule.
///
/// # Safety
/// As for [`rule_at`].
pub unsafe fn fingerprint(index: usize, address: usize) -> u64 {
    // SAFETY: the caller's promise.
    let found = unsafe { find_entry(index, address) };
    found
        .and_then(|(section, offset)| section.get(offset..))
        .map_or(0, |entry| hash::of_bytes(index as u64, entry))
}

/// The registers that the function at `address` has saved: each one's DWARF number and, if it is known, the
/// offset of its slot from the caller's stack pointer. This allocates, and needs a large stack.
///
/// # Safety
/// As for [`rule_at`].
pub unsafe fn saved_registers(index: usize, address: usize) -> Option<Vec<(u16, Option<i64>)>> {
    // SAFETY: the caller's promise.
    let (bytes, offset) = unsafe { find_entry(index, address) }?;
    let (section, bases) = section_of(bytes);
    let entry = section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset).ok()?;
    let mut context = gimli::UnwindContext::new();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, address as u64).ok()?;
    let changed = row.registers().filter(|it| it.1 != gimli::RegisterRule::SameValue);
    let slot = |rule: &_| {
        if let gimli::RegisterRule::Offset(offset) = *rule { Some(offset) } else { None }
    };
    Some(changed.map(|(register, rule)| (register.0, slot(rule))).collect())
}

#[inline(always)]
fn section_of(bytes: &[u8]) -> (EhFrame<EndianSlice<'_, NativeEndian>>, BaseAddresses) {
    let mut section = EhFrame::new(bytes, NativeEndian);
    if cfg!(target_arch = "aarch64") {
        section.set_vendor(gimli::Vendor::AArch64);
    }
    (section, BaseAddresses::default().set_eh_frame(bytes.as_ptr().addr() as u64))
}

/// Returns `.eh_frame` up to the end of the FDE that may cover `address`, and the FDE's offset.
///
/// # Safety
/// As for [`rule_at`].
unsafe fn find_entry<'a>(index: usize, address: usize) -> Option<(&'a [u8], usize)> {
    /// Version 1, with the encodings that every linker uses: 4-byte relative addresses.
    const USUAL: i32 = i32::from_ne_bytes([1, 0x1b, 0x03, 0x3b]);
    // SAFETY: the header starts with the encodings.
    if !index.is_multiple_of(4) || unsafe { (index as *const i32).read() } != USUAL {
        return None;
    }
    // SAFETY: with those encodings, these fields follow, and then the sorted table.
    let (section, table) = unsafe {
        let [_, section, count] = (index as *const [i32; 3]).read();
        (
            section,
            std::slice::from_raw_parts((index + 12) as *const [i32; 2], count as u32 as usize),
        )
    };
    let absolute = |relative: i32| index.wrapping_add_signed(relative as isize);
    let position =
        table.partition_point(|&[start, _]| absolute(start) <= address).checked_sub(1)?;
    let (section, entry) = (absolute(section).wrapping_add(4), absolute(table.get(position)?[1]));
    // SAFETY: the table points at entries, which start with their length.
    let length = unsafe { (entry as *const u32).read_unaligned() };
    // The greatest length announces the 64-bit format.
    if length == u32::MAX {
        return None;
    }
    let offset = entry.checked_sub(section)?;
    // SAFETY: the section reaches at least to the end of this entry.
    Some((
        unsafe { std::slice::from_raw_parts(section as *const u8, offset + 4 + length as usize) },
        offset,
    ))
}

/// Where the caller's value of a register is saved.
#[derive(Clone, Copy, Default, PartialEq)]
enum Saved {
    #[default]
    Unchanged,
    Undefined,
    FromCfa(i32),
    Elsewhere,
}

#[derive(Clone, Copy, Default)]
struct UnwindRow {
    cfa_register: Option<Register>,
    cfa_offset: i64,
    realigned: Option<u8>,
    fp: Saved,
    pc: Saved,
}

#[derive(Default)]
struct Machine {
    row: UnwindRow,
    initial: UnwindRow,
    remembered: [UnwindRow; 4],
    depth: usize,
    scale: i64,
}

#[inline(never)]
fn interpret(bytes: &[u8], offset: usize, address: u64) -> Option<Rule> {
    let (section, bases) = section_of(bytes);
    let entry = section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset);
    let entry = entry.as_ref().ok().filter(|entry| entry.contains(address))?;
    if entry.is_signal_trampoline() {
        return Some(Rule::Signal);
    }
    let common = entry.cie();
    let mut machine = Machine { scale: common.data_alignment_factor(), ..Machine::default() };
    let mut location = entry.initial_address();
    for instructions in
        &mut [common.instructions(&section, &bases), entry.instructions(&section, &bases)]
    {
        machine.initial = machine.row;
        while location <= address {
            match instructions.next().ok()? {
                None => break,
                Some(CallFrameInstruction::SetLoc { address }) => location = address,
                Some(CallFrameInstruction::AdvanceLoc { delta }) => {
                    location = location
                        .wrapping_add(common.code_alignment_factor().wrapping_mul(delta.into()));
                }
                Some(instruction) => machine.apply(instruction, bytes)?,
            }
        }
    }
    machine.row.to_rule()
}

impl Machine {
    fn apply(&mut self, instruction: CallFrameInstruction<usize>, section: &[u8]) -> Option<()> {
        use CallFrameInstruction::*;
        let scale = self.scale;
        let from_cfa = |factored: i64| {
            i32::try_from(factored.wrapping_mul(scale)).map_or(Saved::Elsewhere, Saved::FromCfa)
        };
        match instruction {
            DefCfa { register, offset } => self.set_cfa(Some(register), offset as i64),
            DefCfaSf { register, factored_offset } => {
                self.set_cfa(Some(register), factored_offset.wrapping_mul(scale))
            }
            DefCfaRegister { register } => self.set_cfa(Some(register), self.row.cfa_offset),
            DefCfaOffset { offset } => self.row.cfa_offset = offset as i64,
            DefCfaOffsetSf { factored_offset } => {
                self.row.cfa_offset = factored_offset.wrapping_mul(scale)
            }
            DefCfaExpression { expression } => {
                self.set_cfa(None, 0);
                // DW_OP_breg6 (rbp) with a one-byte negative offset, then DW_OP_deref.
                if let &[0x76, offset @ 0x40..0x80, 0x06] =
                    section.get(expression.offset..)?.get(..expression.length)?
                {
                    self.row.realigned = Some(0x80 - offset);
                }
            }
            Undefined { register } => self.place(register, Saved::Undefined),
            SameValue { register } => self.place(register, Saved::Unchanged),
            Offset { register, factored_offset } => {
                self.place(register, from_cfa(factored_offset as i64))
            }
            OffsetExtendedSf { register, factored_offset } => {
                self.place(register, from_cfa(factored_offset))
            }
            ValOffset { register, .. }
            | ValOffsetSf { register, .. }
            | Expression { register, .. }
            | ValExpression { register, .. }
            | Register { dest_register: register, .. } => self.place(register, Saved::Elsewhere),
            Restore { register } => {
                self.place(register, if register == FP { self.initial.fp } else { self.initial.pc })
            }
            RememberState => {
                *self.remembered.get_mut(self.depth)? = self.row;
                self.depth += 1;
            }
            RestoreState => {
                self.depth = self.depth.checked_sub(1)?;
                self.row = *self.remembered.get(self.depth)?;
            }
            _ => {}
        }
        Some(())
    }

    fn set_cfa(&mut self, cfa_register: Option<Register>, cfa_offset: i64) {
        self.row = UnwindRow { cfa_register, cfa_offset, realigned: None, ..self.row };
    }

    fn place(&mut self, register: Register, place: Saved) {
        match register {
            FP => self.row.fp = place,
            RETURN => self.row.pc = place,
            _ => {}
        }
    }
}

impl UnwindRow {
    fn to_rule(self) -> Option<Rule> {
        let fp = match self.fp {
            Saved::FromCfa(offset) => Some(offset.into()),
            _ => None,
        };
        match (self.pc, self.cfa_register, self.realigned) {
            (Saved::Undefined, ..) => Some(Rule::Root),
            (_, _, Some(below)) => Some(Rule::Realigned { below }),
            (Saved::FromCfa(pc), Some(base @ (SP | FP)), _) if self.fp != Saved::Elsewhere => {
                Rule::plain(base == FP, self.cfa_offset, pc.into(), fp)
            }
            _ => None,
        }
    }
}
