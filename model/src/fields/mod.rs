//! The keys of the files that users write, and how their values are read and written.
//!
//! A [`Table`] lists the keys that one map may hold. The reader, its messages and the JSON Schema all follow the tables.

mod origin;
mod read;
mod write;

pub(crate) use origin::Origin;
pub use read::Fields;
pub(crate) use read::{Result, address};
pub(crate) use write::{Object, written_as_json};
pub use write::{Secrets, Written};

pub struct Field {
    pub name: &'static str,
    pub(crate) synonyms: &'static [&'static str],
    pub(crate) shape: Shape,
    pub(crate) required: bool,
    pub(crate) about: &'static str,
}

pub type Table = &'static [Field];

/// What a field's value looks like, for the JSON Schema.
pub(crate) enum Shape {
    Text,
    Integer,
    Flag,
    Size,
    /// Keywords, and their synonyms.
    Word(&'static [&'static str], &'static [&'static str]),
    List(&'static Shape),
    Map(&'static [Table]),
    Either(&'static [Shape]),
    Labels,
    /// A map of whole numbers.
    Counts,
    Any,
    Params,
    Annotations,
    /// Chosen by the resource's `type`.
    Resource,
}

pub(crate) const fn field(name: &'static str, shape: Shape, about: &'static str) -> Field {
    Field { name, synonyms: &[], shape, required: false, about }
}

impl Field {
    /// A key of a file that has no schema, such as a runbook.
    pub const fn named(name: &'static str) -> Self {
        field(name, Shape::Any, "")
    }

    pub const fn or(mut self, synonyms: &'static [&'static str]) -> Self {
        self.synonyms = synonyms;
        self
    }

    pub(crate) const fn required(mut self) -> Self {
        self.required = true;
        self
    }
}

/// Builds a [`Table`] from the keys of each field of a struct. It fails to compile if a field is left out, so a field
/// whose keys are in another table is given an empty list.
macro_rules! keys_of {
    ($type:ident { $($field:ident: [$($key:expr),* $(,)?]),* $(,)? }) => {{
        const _: fn(&$type) = |$type { $($field: _),* }| {};
        &[$($($key,)*)*]
    }};
}
pub(crate) use keys_of;
