//! The dirty bitmaps in which QEMU records a disk's writes since a backup. They are stored in the volume's file.
//!
//! A bitmap is named for one backup to one repository. It is of use only if that backup exists, so no state is kept
//! anywhere else. A QEMU that ends without storing its bitmaps leaves them inconsistent.

use hostler_model::value::Id;

const PREFIX: &str = "hostler-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bitmap {
    pub name: String,
    /// It has recorded every write since it was made.
    pub is_sound: bool,
}

impl Bitmap {
    pub fn new_name(repository: Id) -> String {
        format!("{PREFIX}{}-{}", repository.0.simple(), uuid::Uuid::new_v4().simple())
    }

    pub(crate) fn is_ours(name: &str) -> bool {
        name.starts_with(PREFIX)
    }

    pub fn is_for(&self, repository: Id) -> bool {
        self.name.starts_with(&format!("{PREFIX}{}-", repository.0.simple()))
    }
}
