//! The out-of-memory message for when there is no memory to name frames. Nothing here allocates.

use crate::ledger::domains;
use crate::ledger::ids::{HEAP_ID, NO_SITE, SiteId};
use crate::ledger::{aggregate, scopes, sites, threads};
use crate::modules::{self, Role};
use crate::report::Mode;
use crate::{config, sys};
use std::fmt::{self, Write};

const TOP_SITES: usize = 5;
const FRAMES_SHOWN: usize = 24;

pub fn write(size: usize, site: SiteId) {
    let mut note = Note { text: [0; 512], length: 0 };
    let _ = write_note(&mut note, size, site);
    note.flush();
}

/// Writes to standard error through a buffer on the stack.
struct Note {
    text: [u8; 512],
    length: usize,
}

impl Note {
    fn flush(&mut self) {
        sys::write_stderr(
            str::from_utf8(&self.text[..std::mem::take(&mut self.length)]).unwrap_or_default(),
        );
    }
}

impl Write for Note {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.length + character.len_utf8() > self.text.len() {
                self.flush();
            }
            self.length += character.encode_utf8(&mut self.text[self.length..]).len();
        }
        Ok(())
    }
}

/// Symbolizing allocates, so frames are printed as offsets for `addr2line`.
fn write_note(note: &mut Note, size: usize, asked_at: SiteId) -> fmt::Result {
    let config = config::get();
    write!(note, "memledger: an allocation of {size} bytes failed")?;
    if config.settings.heap_limit > 0 {
        write!(note, " (the heap limit is {} bytes)", config.settings.heap_limit)?;
    }
    for domain in domains::all() {
        let usage = aggregate::of_domain(domain);
        write!(
            note,
            "\n  {}: {} bytes live, peak {}",
            domain.name.escape_debug(),
            usage.current_bytes,
            usage.peak_bytes
        )?;
        if usage.peak_error_bytes > 0 {
            write!(note, " ±{}", usage.peak_error_bytes)?;
        }
    }
    let sums = aggregate::heap_sums(HEAP_ID);
    write!(
        note,
        "\n  heap blocks: {} live, {} allocated, {} freed\n  asked for at",
        sums.live_blocks, sums.blocks, sums.frees
    )?;
    write_site(note, asked_at)?;
    let count = if config.mode() == Mode::Counters { 0 } else { sites::count() };
    let mut top = [(0, NO_SITE); TOP_SITES];
    for id in (1..=count).map(SiteId::from_index) {
        if sites::get(id).and_then(|site| site.place()).is_some_and(|place| place.domain == HEAP_ID)
        {
            top[TOP_SITES - 1] = top[TOP_SITES - 1].max((threads::live_bytes_of(id), id));
            top.sort_unstable_by(|a, b| b.cmp(a));
        }
    }
    for (bytes, id) in top.into_iter().filter(|&(bytes, _)| bytes > 0) {
        write!(
            note,
            "  {}{bytes} bytes live from",
            if config.mode() == Mode::Sampled { "~" } else { "" }
        )?;
        write_site(note, id)?;
    }
    writeln!(note, "  For names, run: addr2line -Cfip -e PROGRAM ADDRESS...")
}

fn write_site(note: &mut Note, id: SiteId) -> fmt::Result {
    if let Some(site) = sites::get(id) {
        let offsets =
            site.stack().frames().filter_map(|(address, module)| match modules::get(module) {
                Some(module) => {
                    (module.role == Role::Users).then(|| address - 1 - module.bias as u64)
                }
                None => (!cfg!(fast_unwind)).then(|| address.wrapping_sub(1)),
            });
        offsets.take(FRAMES_SHOWN).try_for_each(|offset| write!(note, " {offset:#x}"))?;
        if let Some(path) = site.place().and_then(|place| scopes::path_of(place.scope)) {
            write!(note, " in scope {path:?}")?;
        }
    }
    writeln!(note)
}
