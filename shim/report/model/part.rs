//! A build's part in a sharded build.

/// The most shards that a build may have.
pub const MOST_SHARDS: u32 = 1000;

/// The variants are in the order in which a report lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildPart {
    Shard { count: u32, index: u32 },
    Assembly,
    Whole,
}

impl BuildPart {
    /// A shard's index and count.
    pub fn shard(self) -> Option<(u32, u32)> {
        if let Self::Shard { index, count } = self { Some((index, count)) } else { None }
    }

    pub fn is_shard(self) -> bool {
        self.shard().is_some()
    }

    /// `None` for a build that is not sharded.
    pub fn name(self) -> Option<String> {
        match self {
            Self::Shard { index, count } => Some(format!("shard {index}/{count}")),
            Self::Assembly => Some("assembly".to_owned()),
            Self::Whole => None,
        }
    }

    /// What a compile is called whose object was not made in this build.
    pub fn cache_hit_noun(self) -> &'static str {
        if self == Self::Assembly { "reused object" } else { "cache hit" }
    }
}
