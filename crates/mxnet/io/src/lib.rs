//! MXNet's files, and the iterators that make batches of them. Readers check each length against what the file still
//! holds before they allocate, and writers replace a file only once the new one is whole.

pub mod arrays;
mod atomic;
pub mod csv;
pub mod iter;
mod memory;
pub mod npy;
mod pair;
pub mod picture;
#[cfg(unix)]
mod pipe;
mod reader;
pub mod recordio;
pub mod remote;
pub mod safetensors;
mod saved;
pub mod text;

pub use atomic::{Replacement, write_atomically};
pub use reader::{is_stream, local_path, read_file};
