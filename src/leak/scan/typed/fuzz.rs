//! The walk over random memory, by random types that need make no sense.

use super::plans::{Plans, WORD};
use super::walk::{Block, Holder, Memory, Trust, Walk};
use crate::debuginfo::types::{Form, Member, Parameter, Type, TypeId, Types, Variant};
use crate::hash::mix;
use crate::leak::ownership::{Fact, STRONG, VARIABLE};
use crate::report::Origin;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

const START: usize = 0x10000;
const BLOCKS: usize = 40;
const STRIDE: usize = 256;
const TYPES: usize = 48;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = mix(self.0.wrapping_add(1));
        self.0 as usize % bound
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    fn id(&mut self) -> TypeId {
        // The first types are a word and a pointer, which the rules for collections ask for.
        let bound = self.pick(&[1, 4, TYPES]);
        TypeId { module: 0, offset: self.below(bound) }
    }

    fn member(&mut self, name: &str) -> Member {
        let far = self.below(usize::MAX);
        Member {
            name: name.into(),
            offset: self.pick(&[0, 0, 8, 8, 16, 24, 3, far]),
            id: self.id(),
        }
    }

    fn described(&mut self, index: usize) -> Type {
        let shapes: [(&str, usize, &[&str]); 12] = [
            ("alloc::vec::Vec<T>", 24, &["buf", "ptr", "cap", "len"]),
            ("alloc::collections::VecDeque<T>", 32, &["buf", "ptr", "cap", "len", "head"]),
            ("hashbrown::raw::RawTable<T>", 32, &["ctrl", "bucket_mask", "items"]),
            ("btree::node::NodeRef<btree::node::marker::Owned, K>", 16, &["pointer"]),
            ("LeafNode", 32, &["keys", "vals", "len"]),
            ("alloc::sync::Arc<T>", 8, &["ptr"]),
            ("alloc::sync::Weak<T>", 8, &["ptr"]),
            ("bytes::bytes::Bytes", 32, &["ptr", "len", "data"]),
            ("alloc::boxed::Box<[T]>", 16, &["data_ptr", "length"]),
            ("alloc::boxed::Box<dyn T>", 16, &["pointer", "vtable"]),
            ("core::mem::ManuallyDrop<T>", 16, &["value"]),
            ("app::Plain", 32, &["a", "b", "c"]),
        ];
        let (mut name, mut size, names) = self.pick(&shapes);
        let members: Vec<_> = names.iter().map(|name| self.member(name)).collect();
        let form = match if index < 4 { index } else { self.below(16) } {
            0 => (size = WORD, Form::Integer).1,
            1..4 => {
                (name, size) = (
                    self.pick(&["alloc::boxed::Box<T>", "alloc::boxed::Box<T>", "*mut T", "&T"]),
                    WORD,
                );
                Form::Pointer(Some(TypeId { module: 0, offset: self.below(TYPES) }))
            }
            4 => Form::Array(self.id(), self.pick(&[0, 2, 11, usize::MAX])),
            5 => Form::Union(members),
            6 => {
                let variants = members
                    .into_iter()
                    .zip([Some(0), None, Some(1)])
                    .map(|(contents, tag)| Variant { tag, contents });
                Form::Enum(Some(self.member("")), variants.collect())
            }
            _ => Form::Struct(members),
        };
        let origin = if name.contains("Box<")
            || size == WORD && index < 4
            || matches!(form, Form::Pointer(_))
        {
            Origin::Unknown
        } else {
            Origin::Runtime
        };
        let parameters = ["T", "K", "V"]
            .map(|name| Parameter { name: name.into(), id: self.id(), identity: 0 })
            .into();
        Type { name: name.into(), identity: index as u64, size, origin, parameters, form }
    }
}

struct MadeUp(Vec<Arc<Type>>);

impl Types for MadeUp {
    fn get(&mut self, id: TypeId) -> Arc<Type> {
        self.0[id.offset].clone()
    }

    fn of_vtable(&mut self, address: usize) -> Option<TypeId> {
        Some(TypeId { module: 0, offset: address / WORD % TYPES })
    }
}

struct Noise {
    words: Vec<usize>,
    sizes: Vec<usize>,
    /// Time is up after this many more questions.
    patience: Cell<u32>,
}

impl Memory for Noise {
    fn word(&mut self, address: usize, _: u32) -> Option<usize> {
        self.words.get(address.checked_sub(START)? / WORD).copied()
    }

    fn block_at(&mut self, word: usize) -> Option<Block> {
        let node = word.checked_sub(START)? / STRIDE;
        let addresses = START + node * STRIDE..START + node * STRIDE + self.sizes.get(node)?;
        (word <= addresses.end).then_some(Block { node: node as u32, addresses })
    }

    fn token_of(&self, word: usize) -> Option<(u32, bool)> {
        (word == 7).then_some((BLOCKS as u32, true))
    }

    fn has_tokens(&self) -> bool {
        true
    }

    fn fits(&self, block: &Range<usize>, size: usize) -> bool {
        // Half of the blocks pass for any size that they have room for, so that walks get far.
        block.len() == size || size <= STRIDE && (block.start / STRIDE).is_multiple_of(2)
    }

    fn is_on_a_stack(&self, address: usize) -> bool {
        address < START + BLOCKS * STRIDE
    }

    fn has_time(&self) -> bool {
        self.patience.replace(self.patience.get().saturating_sub(1)) > 0
    }
}

#[test]
fn random_memory_and_types_end_with_sound_facts() {
    let (mut finished, mut owned) = (0, 0);
    for seed in 0..500 {
        let mut random = Random(mix(seed));
        let mut types = MadeUp((0..TYPES).map(|index| Arc::new(random.described(index))).collect());
        let words = (0..BLOCKS * STRIDE / WORD).map(|_| {
            let (block, small, any) =
                (START + random.below(BLOCKS) * STRIDE, random.below(8), random.below(usize::MAX));
            random.pick(&[block, block, block, block + 32, small, small, small, any, usize::MAX])
        });
        let (words, sizes) = (
            words.collect(),
            (0..BLOCKS).map(|_| random.pick(&[8, 16, 24, 32, 52, 128])).collect(),
        );
        let (memory, mut plans) =
            (Noise { words, sizes, patience: Cell::new(8) }, Plans::default());
        let mut walk = Walk::new(memory, &mut types, &mut plans, BLOCKS + 1).unwrap();
        for _ in 0..40 {
            let (plan, trust) =
                (walk.plans.at(random.id(), 0), random.pick(&[Trust::Firm, Trust::Likely]));
            let holder = Holder {
                node: VARIABLE,
                address: 0,
                trust,
                is_local: trust != Trust::Firm,
                is_rooted: true,
            };
            walk.variable(
                holder,
                plan,
                START + random.below(BLOCKS * STRIDE) / WORD * WORD + random.pick(&[0, 0, 0, 3]),
            );
        }
        let Some(found) = walk.finish() else { continue };
        finished += 1;
        for node in 0..BLOCKS {
            assert!(
                found.targets_of(node).iter().all(|target| target & !STRONG <= BLOCKS as u32),
                "seed {seed}"
            );
            let facts = found.of(node);
            if facts.has(Fact::Owned) && facts.holder != VARIABLE {
                assert!(
                    found.targets_of(facts.holder as usize).contains(&(node as u32)),
                    "seed {seed}"
                );
                owned += 1;
            }
        }
    }
    assert!(finished > 100 && owned > 100, "{finished} walks ended, with {owned} owned blocks");
}
