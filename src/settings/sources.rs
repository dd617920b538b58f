//! The sources of memory that `install!(capture = ..)` can see, and sets of them.

#![expect(missing_docs, reason = "it is public only for `install!`")]

/// Each is one bit of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Malloc = 1,
    Mmap = 2,
    Cuda = 4,
    Vulkan = 8,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Malloc, Self::Mmap, Self::Cuda, Self::Vulkan];

    pub fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Mmap => "mmap",
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
        }
    }

    #[inline(always)]
    pub fn is_in(self, set: u8) -> bool {
        set & self as u8 != 0
    }
}

/// Reads `all`, `off` or a list of names. The error says what is expected.
pub fn parse(text: &str) -> Result<u8, String> {
    let words = text.split([',', ' ', '\t', '[', ']']).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).try_fold(0, |set, word| match word.as_str() {
        "all" | "on" => Ok(u8::MAX),
        "off" | "none" => Ok(set),
        word => match Source::ALL.into_iter().find(|source| source.name() == word) {
            Some(source) => Ok(set | source as u8),
            None => Err("all, off, or a list of malloc, mmap, cuda and vulkan".into()),
        },
    })
}

/// The names of a set's members, with commas between.
pub fn names(set: u8) -> String {
    let members = Source::ALL.into_iter().filter(|source| source.is_in(set));
    members.map(Source::name).collect::<Vec<_>>().join(", ")
}

/// What `install!` has put into the program.
#[derive(Clone, Copy, Debug)]
pub struct Installed {
    /// The set of sources whose symbols it has defined.
    pub sources: u8,
    /// What the first captured call runs.
    #[cfg_attr(not(can_capture), allow(dead_code))]
    pub start: fn(),
}

impl PartialEq for Installed {
    fn eq(&self, other: &Self) -> bool {
        self.sources == other.sources
    }
}
