//! Where a volume's data lives.

use serde::{Deserialize, Serialize};

use crate::kinds::Type;
use crate::value::Id;

/// Each variant has a storage driver. `S` names a share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "backing", content = "share")]
pub enum Location<S = Id> {
    /// A file on one node's own disk.
    #[default]
    #[serde(rename = "file")]
    Local,
    /// A file on a share, which many nodes see.
    #[serde(rename = "shared")]
    Share(S),
}

impl<S> Location<S> {
    pub fn r#type(&self) -> Type {
        match self {
            Self::Local => Type::FileVolume,
            Self::Share(_) => Type::SharedVolume,
        }
    }

    /// Whether only one node can reach the data, so that it takes room there and is copied when its VM moves.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Local => true,
            Self::Share(_) => false,
        }
    }

    /// The resources that hold the data.
    pub(crate) fn as_slice(&self) -> &[S] {
        match self {
            Self::Local => &[],
            Self::Share(share) => std::slice::from_ref(share),
        }
    }
}

impl Location {
    pub fn share(self) -> Option<Id> {
        self.as_slice().first().copied()
    }
}

/// The form that a location has in an assignment: the share's id, or nothing for a local file.
pub(crate) mod as_share {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Location;

    pub fn serialize<S: Serializer>(location: &Location, serializer: S) -> Result<S::Ok, S::Error> {
        match location {
            Location::Local => serializer.serialize_none(),
            Location::Share(share) => share.serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Location, D::Error> {
        Ok(Option::deserialize(deserializer)?.map_or(Location::Local, Location::Share))
    }
}
