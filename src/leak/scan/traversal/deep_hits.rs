//! The words that aim deep into blocks which nothing else has reached, kept until they are weighed.
//!
//! Nearly every block is reached by a plainer pointer sooner or later, so few are ever weighed, and
//! the memory that they came from is seldom read a second time.

use crate::hash::mix;
use crate::internal::MmapVec;
use crate::leak::scan::evidence::{self, ADDRESS_BITS, Evidence, Form, Hit, Hits, Memory, Strays};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::Reader;
use crate::ledger::ids::SiteId;
use crate::ledger::sites;

const RECENT: usize = 1 << 10;

/// The memory whose other words tell what kind a word is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Company {
    /// The blocks of one site, which have one type.
    Site(SiteId),
    /// A start and an end.
    Addresses(usize, usize),
    /// A register, or a word that the kernel keeps.
    Alone,
}

#[derive(Clone, Copy)]
struct DeepHit {
    /// What tells entries apart. The last is the node that is hit.
    key: (Company, Memory, Form, usize),
    hits: Hits,
}

impl DeepHit {
    fn absorb(&mut self, other: Hits) {
        self.hits.count += other.count;
        self.hits.depth = self.hits.depth.min(other.depth);
    }
}

#[derive(Default)]
pub struct DeepHits {
    /// One key may have several entries.
    entries: MmapVec<DeepHit>,
    /// By hash, the index of the last entry that was used.
    recent: MmapVec<u32>,
    has_dropped: bool,
    /// The strays of each company that has been read.
    strays: MmapVec<Strays>,
    /// By site, 1 more than its index in `strays`, or 0.
    of_site: MmapVec<u32>,
    /// The same for ranges of addresses, in order.
    of_addresses: MmapVec<(Company, u32)>,
}

impl DeepHits {
    pub fn new() -> Option<Self> {
        Some(Self { recent: MmapVec::filled(RECENT, || 0)?, ..Self::default() })
    }

    #[inline(never)]
    pub fn add(&mut self, node: usize, hit: &Hit, company: Company, memory: Memory) {
        let key = (company, memory, Form::of(hit.word), node);
        let hits =
            Hits { word: hit.word, count: 1, depth: hit.depth(), block_bytes: hit.block.len() };
        let (recent, next) =
            (&mut self.recent[mix(node as u64) as usize % RECENT], self.entries.len() as u32);
        match self.entries.get_mut(*recent as usize) {
            Some(entry) if entry.key == key => entry.absorb(hits),
            _ => {
                *recent = next;
                self.has_dropped |= self.entries.push(DeepHit { key, hits }).is_none();
            }
        }
    }

    /// Weighs the hits on nodes that are still unreached, and forgets all. Each node that has some
    /// evidence is added to `found`.
    pub fn weigh(
        &mut self,
        blocks: &BlockIndex,
        reader: &mut Reader,
        mappings: &Mappings,
        found: &mut MmapVec<(usize, Evidence)>,
    ) -> Result<(), Halt> {
        if self.has_dropped {
            return Err(Halt::NoMemory);
        }
        self.merge_unreached(blocks);
        self.count_strays(blocks, reader, mappings)?;
        let none = Strays::new();
        while let Some(DeepHit { key: (company, memory, _, node), hits }) = self.entries.pop() {
            let strays = self.index_of(company).map_or(&none, |index| &self.strays[index]);
            let evidence = evidence::weigh(hits, memory, strays);
            if evidence != Evidence::None {
                found.push((node, evidence)).ok_or(Halt::NoMemory)?;
            }
        }
        Ok(())
    }

    fn merge_unreached(&mut self, blocks: &BlockIndex) {
        self.entries.sort_unstable_by_key(|entry| entry.key);
        let mut kept = 0usize;
        for index in 0..self.entries.len() {
            let entry = self.entries[index];
            match kept.checked_sub(1).map(|last| &mut self.entries[last]) {
                _ if blocks.is_reached(entry.key.3) => {}
                Some(last) if last.key == entry.key => last.absorb(entry.hits),
                _ => (self.entries[kept], kept) = (entry, kept + 1),
            }
        }
        self.entries.truncate(kept);
    }

    fn index_of(&self, company: Company) -> Option<usize> {
        let number = match company {
            Company::Site(site) => *self.of_site.get(site.index())?,
            _ => {
                let place = self.of_addresses.binary_search_by_key(&company, |known| known.0);
                self.of_addresses[place.ok()?].1
            }
        };
        (number as usize).checked_sub(1)
    }

    /// Reads each company of the entries that has not been read yet.
    fn count_strays(
        &mut self,
        blocks: &BlockIndex,
        reader: &mut Reader,
        mappings: &Mappings,
    ) -> Result<(), Halt> {
        let count = |strays: &mut Strays, word: usize| {
            let address = word & ADDRESS_BITS;
            if !mappings.is_readable_at(address) && blocks.handles.hits(word).next().is_none() {
                strays.add(word);
            }
        };
        let (known_before, mut has_new_sites) = (self.strays.len() as u32, false);
        for index in 0..self.entries.len() {
            let company = self.entries[index].key.0;
            if company == Company::Alone || self.index_of(company).is_some() {
                continue;
            }
            let (mut strays, number) = (Strays::new(), self.strays.len() as u32 + 1);
            if let Company::Addresses(start, end) = company {
                reader.each_word_in(mappings, start..end, |_, word| count(&mut strays, word))?;
                let place = self.of_addresses.partition_point(|known| known.0 < company);
                self.of_addresses.push((company, number)).ok_or(Halt::NoMemory)?;
                self.of_addresses[place..].rotate_right(1);
            } else if let Company::Site(site) = company {
                while self.of_site.len() <= sites::count().max(site.index()) {
                    self.of_site.push(0).ok_or(Halt::NoMemory)?;
                }
                (self.of_site[site.index()], has_new_sites) = (number, true);
            }
            self.strays.push(strays).ok_or(Halt::NoMemory)?;
        }
        if !has_new_sites {
            return Ok(());
        }
        for (index, node) in blocks.nodes.iter().enumerate() {
            let number = self.of_site.get(node.site().index()).copied().unwrap_or(0);
            if number > known_before {
                let strays = &mut self.strays[number as usize - 1];
                reader.each_word_of(blocks.nodes.extent(index), |word| count(strays, word))?;
            }
        }
        Ok(())
    }
}
