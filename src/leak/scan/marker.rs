//! Marking what can be reached. The work list is explicit, so a long chain needs no deep stack.

use super::Halt;
use super::graph::{Graph, Target};
use super::reader::Reader;
use crate::own::DirectVec;
use crate::report::LeakClass;

pub struct Marker<'a> {
    pub graph: &'a mut Graph,
    pending: DirectVec<usize>,
    /// Blocks and tokens that are still unmarked.
    unmarked: usize,
    last: usize,
}

impl<'a> Marker<'a> {
    pub fn new(graph: &'a mut Graph) -> Result<Self, Halt> {
        // Each block is pending at most once. The room costs nothing until it is used.
        let mut pending = DirectVec::default();
        pending.reserve(graph.nodes.len()).ok_or(Halt::NoMemory)?;
        for index in (0..graph.nodes.len()).take_while(|_| graph.has_inherited) {
            if graph.nodes[index].class == LeakClass::Reachable {
                pending.push(index);
            }
        }
        Ok(Self {
            unmarked: graph.nodes.len() + graph.tokens.len() - pending.len(),
            graph,
            pending,
            last: 0,
        })
    }

    /// Whether there is nothing left to find, so that the remaining roots need not be read.
    pub fn is_done(&self) -> bool {
        self.unmarked == 0
    }

    #[inline(always)]
    pub fn target(&self, word: usize) -> Option<Target> {
        self.graph.target(word, self.last)
    }

    #[inline(always)]
    pub fn visit(&mut self, word: usize) {
        if let Some(target) = self.target(word) {
            self.mark(target);
        }
    }

    pub fn mark(&mut self, target: Target) {
        match target {
            Target::Token(index) => {
                let class = std::mem::replace(
                    &mut self.graph.tokens[index].fate.class,
                    LeakClass::Reachable,
                );
                self.unmarked -= usize::from(class != LeakClass::Reachable);
            }
            Target::Block(index, address) => {
                self.last = index;
                // Where blocks touch, a pointer to one's start is also one past the other's end.
                // It is taken as the later block's own only if nothing else points to that.
                let node = &mut self.graph.nodes[index];
                node.flag |= address == node.start;
                let (start, is_in_doubt) =
                    (node.start, node.flag && node.class == LeakClass::Reachable);
                self.mark_block(index);
                if is_in_doubt
                    && index
                        .checked_sub(1)
                        .is_some_and(|before| self.graph.nodes[before].end == start)
                {
                    self.mark_block(index - 1);
                }
            }
        }
    }

    fn mark_block(&mut self, index: usize) {
        if std::mem::replace(&mut self.graph.nodes[index].class, LeakClass::Reachable)
            != LeakClass::Reachable
        {
            self.unmarked -= 1;
            self.pending.push(index);
        }
    }

    /// Marks everything that the marked blocks lead to.
    pub fn follow(&mut self, reader: &mut Reader) -> Result<(), Halt> {
        while let Some(index) = self.pending.pop().filter(|_| !self.is_done()) {
            self.last = index;
            reader.each_word_of(self.graph.nodes[index], |word| self.visit(word))?;
        }
        Ok(())
    }
}
