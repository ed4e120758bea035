//! Writes values in the spelling that users write.
//!
//! A value is written through [`Written`], never through its stored form. So a type that holds a secret has to say
//! what becomes of that, and no list of secret fields is kept anywhere.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Map, Value};

use crate::value::{Arch, ByteSize, Id, Labels, MacAddr, Name, Reference, Secret, Taint};

/// What becomes of passwords, user data and the signatures in URLs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrets {
    Shown,
    /// A placeholder says that there is one.
    Masked,
    Omitted,
}

pub trait Written {
    /// `Value::Null` stands for a field that is left out.
    fn written(&self, secrets: Secrets) -> Value;
}

/// For types that hold no secret, and whose stored form is the one that users write.
macro_rules! written_as_json {
    ($($type:ty),+) => {
        $(impl $crate::fields::Written for $type {
            fn written(&self, _: $crate::fields::Secrets) -> serde_json::Value {
                serde_json::json!(self)
            }
        })+
    };
}
pub(crate) use written_as_json;

written_as_json!(bool, u16, u32, u64, &str, String, Value, IpAddr, IpNet);
written_as_json!(Arch, ByteSize, Id, Labels, MacAddr, Name, Reference, Taint);

impl Written for Secret {
    fn written(&self, secrets: Secrets) -> Value {
        match secrets {
            Secrets::Shown => self.expose().into(),
            Secrets::Masked => "(hidden)".into(),
            Secrets::Omitted => Value::Null,
        }
    }
}

impl<T: Written> Written for Option<T> {
    fn written(&self, secrets: Secrets) -> Value {
        self.as_ref().map_or(Value::Null, |value| value.written(secrets))
    }
}

impl<T: Written> Written for Vec<T> {
    fn written(&self, secrets: Secrets) -> Value {
        self.iter().map(|item| item.written(secrets)).collect()
    }
}

/// A map that is being written. It leaves out what is absent or empty, so that one meaning has one form.
pub(crate) struct Object {
    pub entries: Map<String, Value>,
    secrets: Secrets,
}

impl Object {
    pub fn new(secrets: Secrets) -> Self {
        Self { entries: Map::new(), secrets }
    }

    pub fn with(self, key: &str, value: &impl Written) -> Self {
        match value.written(self.secrets) {
            Value::Array(items) if items.is_empty() => self,
            Value::Object(entries) if entries.is_empty() => self,
            value => self.with_value(key, value),
        }
    }

    /// Writes the field even if it is empty, since its presence means something.
    pub fn even_if_empty(self, key: &str, value: &impl Written) -> Self {
        let value = value.written(self.secrets);
        self.with_value(key, value)
    }

    fn with_value(mut self, key: &str, value: Value) -> Self {
        if !value.is_null() {
            self.entries.insert(key.to_owned(), value);
        }
        self
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        Self::Object(object.entries)
    }
}
