//! The files that the program reads and writes.

pub mod input;
pub mod output;
pub mod private;
mod recording_file;
mod recording_store;
pub mod stamped;

pub use recording_file::RecordingFile;
pub use recording_store::Store;
