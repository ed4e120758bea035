//! Reads the forms that disks and VMs are published in. Every file is taken for hostile.
//!
//! Nothing here opens a path or makes one: the caller gives the input and the output. An error of the kind `InvalidData`
//! continues the sentence "the image …".

mod member;
mod ova;
pub mod ovf;
mod size;
mod slice;
mod sparse;
mod unpack;

pub use ova::Ova;
pub use size::disk_size;
pub use slice::Slice;
pub use sparse::SparseWriter;
pub use unpack::unpack;

fn refused(why: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, why.into())
}
