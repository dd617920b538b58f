//! Working out where a variable's bytes are.

use crate::debuginfo::elf::dwarf::Slice;
use gimli::{Encoding, EvaluationResult, Expression, NativeEndian, Operation, UnitRef, Value};

#[derive(Clone)]
pub struct Location {
    pub(super) expression: Vec<u8>,
    pub(super) frame_base: Vec<u8>,
    pub(super) encoding: Encoding,
    pub(super) bias: usize,
    /// The entries of DWARF 5's table of addresses that the expression refers to.
    pub(super) addresses: Vec<(usize, u64)>,
}

/// The state of one frame of one thread.
pub trait Machine {
    fn register(&self, number: u16) -> Option<usize>;
    fn word(&mut self, address: usize) -> Option<usize>;
    /// The caller's stack pointer.
    fn frame_end(&self) -> Option<usize>;
    /// Where the thread's copy of the module's thread-locals starts.
    fn thread_locals(&self) -> Option<usize>;
}

#[derive(Clone, Copy)]
pub enum Piece {
    At(usize),
    /// Its value, as in a register.
    Is(usize),
    /// The compiler has dropped it.
    Gone,
}

impl Location {
    pub(super) fn with_addresses(mut self, unit: UnitRef<Slice>) -> Self {
        let mut operations =
            Expression(Slice::new(&self.expression, NativeEndian)).operations(self.encoding);
        while let Ok(Some(operation)) = operations.next() {
            if let Operation::AddressIndex { index } | Operation::ConstantIndex { index } =
                operation
            {
                self.addresses.extend(unit.address(index).map(|address| (index.0, address)));
            }
        }
        self
    }

    /// The pieces of the variable, each with its size. That is `None` for a single piece.
    pub fn pieces(&self, machine: &mut dyn Machine) -> Option<Vec<(Piece, Option<usize>)>> {
        self.evaluate(&self.expression, machine, true)
    }

    fn evaluate(
        &self,
        code: &[u8],
        machine: &mut dyn Machine,
        may_use_base: bool,
    ) -> Option<Vec<(Piece, Option<usize>)>> {
        const MAX_STEPS: u32 = 4096;
        let mut evaluation = Expression(Slice::new(code, NativeEndian)).evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_STEPS);
        let (mut state, bias) = (evaluation.evaluate(), self.bias as u64);
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => evaluation
                    .resume_with_memory(Value::Generic(machine.word(address as usize)? as u64)),
                EvaluationResult::RequiresRegister { register, .. } => evaluation
                    .resume_with_register(Value::Generic(machine.register(register.0)? as u64)),
                EvaluationResult::RequiresFrameBase if may_use_base => {
                    let [(Piece::At(base) | Piece::Is(base), _)] =
                        self.evaluate(&self.frame_base, machine, false)?[..]
                    else {
                        return None;
                    };
                    evaluation.resume_with_frame_base(base as u64)
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(machine.frame_end()? as u64)
                }
                EvaluationResult::RequiresTls(offset) => {
                    evaluation.resume_with_tls(offset.wrapping_add(machine.thread_locals()? as u64))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let address = self.addresses.iter().find(|it| it.0 == index.0)?.1;
                    evaluation.resume_with_indexed_address(address.wrapping_add(if relocate {
                        bias
                    } else {
                        0
                    }))
                }
                _ => return None,
            };
        }
        let pieces = evaluation.result().into_iter().map(|piece| {
            let place = match piece.location {
                gimli::Location::Address { address } => Some(Piece::At(address as usize)),
                gimli::Location::Register { register } => {
                    machine.register(register.0).map(Piece::Is)
                }
                gimli::Location::Value { value } => {
                    value.to_u64(u64::MAX).ok().map(|it| Piece::Is(it as usize))
                }
                _ => None,
            };
            let is_whole_bytes =
                piece.size_in_bits.is_none_or(|bits| bits % 8 == 0) && piece.bit_offset.is_none();
            is_whole_bytes.then_some((
                place.unwrap_or(Piece::Gone),
                piece.size_in_bits.map(|bits| bits as usize / 8),
            ))
        });
        pieces.collect()
    }
}
