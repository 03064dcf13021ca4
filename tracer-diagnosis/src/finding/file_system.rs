//! What a file system can make an application wait for.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileSystemWait {
    Frozen,
    Journal,
    DirtyThrottle,
}
