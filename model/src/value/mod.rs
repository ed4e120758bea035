//! The small types that strings become at the edge, so that the inside cannot hold a bad value.

mod arch;
mod digest;
mod family;
mod identity;
mod keyword;
mod label;
mod mac;
mod overlay_key;
mod port_range;
mod project;
mod secret;
mod size;
mod vlan_set;

pub use arch::Arch;
pub use digest::digest;
pub use family::{Family, is_link_local_v6};
pub use identity::{Creation, Id, Name, Reference};
pub use keyword::fold;
pub(crate) use keyword::{keyword, plain, tidy};
pub use label::{Effect, Labels, Taint, check_label_key, check_label_value, parse_label};
pub use mac::MacAddr;
pub use overlay_key::OverlayKey;
pub use port_range::PortRange;
pub use project::ProjectName;
pub use secret::Secret;
pub use size::ByteSize;
pub use vlan_set::VlanSet;

/// Serializes a type by `Display` and deserializes it by `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// For serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
