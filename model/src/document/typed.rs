//! Between the tree, whose scalars are text, and values that have a type.

use serde_json::{Number, Value as Json};

use super::{Entry, Node, Value};
use crate::problem::Position;

/// Which bare scalars are numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    /// All that JSON allows.
    Any,
    /// Those that print as they were typed, so that the version `1.10` does not become `1.1`.
    Exact,
}

/// What a bare scalar is, other than null.
pub fn scalar(text: &str, numbers: Numbers) -> Json {
    let is_kept = |number: &Number| {
        number.to_string() == text || (numbers == Numbers::Any && text.contains(['.', 'e', 'E']))
    };
    match text {
        "true" | "True" | "TRUE" if numbers == Numbers::Any || text == "true" => true.into(),
        "false" | "False" | "FALSE" if numbers == Numbers::Any || text == "false" => false.into(),
        _ => text.parse().ok().filter(is_kept).map_or_else(|| text.into(), Json::Number),
    }
}

/// Text as it is, and anything else as JSON.
pub fn text_of(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Node {
    pub fn to_json(&self, numbers: Numbers) -> Json {
        match &self.value {
            Value::Null(_) => Json::Null,
            Value::Text(text) if self.is_bare => scalar(text, numbers),
            Value::Text(text) => (**text).into(),
            Value::List(items) => items.iter().map(|item| item.to_json(numbers)).collect(),
            Value::Map(entries) => {
                entries.iter().map(|entry| (&*entry.key, entry.value.to_json(numbers))).collect()
            }
        }
    }

    /// The value as if it had all been written at one place.
    pub fn from_json(value: &Json, at: Position) -> Self {
        let entry = |(key, value): (&String, _)| Entry {
            key: key.as_str().into(),
            at,
            value: Self::from_json(value, at),
            merged: false,
        };
        let converted = match value {
            Json::Null => Value::Null("null".into()),
            Json::Array(items) => Value::List(items.iter().map(|item| Self::from_json(item, at)).collect()),
            Json::Object(entries) => Value::Map(entries.iter().map(entry).collect()),
            scalar => Value::Text(text_of(scalar).into()),
        };
        Self { at, value: converted, is_bare: !value.is_string() }
    }
}

/// JSON that a YAML parser reads the same.
pub fn portable_json(value: &Json) -> String {
    let mut json = String::new();
    for c in value.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                json += &format!("\\u{:04x}", u32::from(c));
            }
            c => json.push(c),
        }
    }
    json
}
