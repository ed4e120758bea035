//! The `params` of a request file or a runbook, and the values that they are given.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use crate::document::{self, Node, Numbers, Path, Value};
use crate::fields::Shape::{self, Flag, Text, Word};
use crate::fields::{Fields, Table, field};
use crate::problem::{Position, Problem, quote, suggest};
use crate::value::{keyword, tidy};

pub(crate) const PARAM: Table = &[
    field("default", Shape::Any, "Without one, the parameter must be set."),
    field("type", Word(ParamType::WORDS, ParamType::SYNONYMS), "That of the default, unless it is stated."),
    field("secret", Flag, "Masks the value in all output."),
    field("description", Text, "Shown when the value is missing."),
];

keyword! {
    ParamType, "type" {
        String = "string" | "text" | "str",
        Number = "number" | "integer" | "int",
        Boolean = "boolean" | "bool" | "flag",
        List = "list" | "array",
        Map = "map" | "object",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Given {
    /// Text from a command line, which has no type of its own.
    Typed(String),
    Value(Json),
    /// It will come from a step that has not run.
    Unknown,
}

/// The values that the user has given, by the parameter's name.
pub type Settings = BTreeMap<String, Given>;

#[derive(Debug, PartialEq)]
struct Declaration {
    default: Option<Json>,
    r#type: Option<ParamType>,
    is_secret: bool,
    description: Option<String>,
}

#[derive(Debug, Default)]
pub struct Declarations(BTreeMap<String, (Position, Declaration)>);

impl ParamType {
    fn of(value: &Json) -> Option<Self> {
        Some(match value {
            Json::Null => return None,
            Json::String(_) => Self::String,
            Json::Number(_) => Self::Number,
            Json::Bool(_) => Self::Boolean,
            Json::Array(_) => Self::List,
            Json::Object(_) => Self::Map,
        })
    }

    fn read(self, text: &str) -> Option<Json> {
        let value = match self {
            Self::String => text.into(),
            Self::Number => document::scalar(text.trim(), Numbers::Any),
            Self::Boolean => Node::from_json(&text.into(), Position::START).flag().ok()?.into(),
            Self::List if !text.trim_start().starts_with(['[', '-']) => [text].as_slice().into(),
            Self::List | Self::Map => match document::parse(text.as_bytes()).ok()?.0.as_slice() {
                [only] => only.to_json(Numbers::Exact),
                _ => return None,
            },
        };
        (Self::of(&value) == Some(self)).then_some(value)
    }

    fn convert(self, value: &Json) -> Option<Json> {
        if Self::of(value) == Some(self) { Some(value.clone()) } else { self.read(&document::text_of(value)) }
    }
}

fn default_of(node: &Node) -> Json {
    Some(node.to_json(Numbers::Any)).filter(Json::is_boolean).unwrap_or_else(|| node.to_json(Numbers::Exact))
}

impl Declaration {
    /// Anything but a map is short for a default.
    fn read(node: &Node) -> Result<Self, Problem> {
        if !node.is_map() {
            let default = Some(default_of(node)).filter(|default| !default.is_null());
            return Ok(Self { default, r#type: None, is_secret: false, description: None });
        }
        let fields = Fields::of(node, "parameter", &[PARAM])?;
        let r#type: Option<ParamType> = fields.read("type", Node::parse)?;
        let default = |node: &Node| {
            let value = default_of(node);
            let Some(r#type) = r#type else { return Ok(value) };
            r#type
                .convert(&value)
                .ok_or_else(|| node.problem(format!("this default is not a {type}; correct it, or `type`")))
        };
        // `default: null` makes it optional, and a field that it fills is then left out.
        let is_optional = node.entries()?.iter().any(|entry| entry.key.eq_ignore_ascii_case("default"));
        Ok(Self {
            default: fields.read("default", default)?.or(is_optional.then_some(Json::Null)),
            r#type,
            is_secret: fields.read("secret", Node::flag)?.unwrap_or(false),
            description: fields.read("description", Node::trimmed)?,
        })
    }

    fn value(&self, given: &Given) -> Option<Json> {
        let like_default = self.default.as_ref().and_then(ParamType::of);
        match (given, self.r#type) {
            (Given::Unknown, r#type) => self.default.clone().or_else(|| match r#type {
                Some(ParamType::Map) => Some(Map::new().into()),
                other => other.unwrap_or(ParamType::String).read("1"),
            }),
            (Given::Value(value), Some(r#type)) => r#type.convert(value),
            (Given::Value(value), None) => Some(value.clone()),
            (Given::Typed(text), Some(r#type)) => r#type.read(text),
            (Given::Typed(text), None) => match like_default {
                Some(ParamType::Number) => Some(document::scalar(text, Numbers::Exact)),
                Some(r#type) => r#type.read(text),
                None if self.is_secret => Some(text.as_str().into()),
                None => Some(document::scalar(text, Numbers::Exact)),
            },
        }
    }
}

impl Declarations {
    /// Takes a `params` map. Several documents of a file may declare one parameter, if they agree.
    pub fn add(&mut self, params: &Node) -> Result<(), Problem> {
        if matches!(params.value, Value::Null(_)) {
            return Ok(());
        }
        for entry in params.entries()? {
            let name = tidy(&entry.key);
            let declaration = Declaration::read(&entry.value)?;
            if !Path::is_word(&name) {
                // In `{token:secret}` a value is part of the key.
                return Err(Problem::at(
                    entry.at,
                    "this cannot name a parameter; use letters, digits, `_` and `-`",
                ));
            }
            if self.0.get(&name).is_some_and(|(_, earlier)| *earlier != declaration) {
                return Err(Problem::at(
                    entry.at,
                    format!("the parameter `{name}` is declared differently above; keep one"),
                ));
            }
            self.0.insert(name, (entry.at, declaration));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The parameters that have no default.
    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, (_, declared))| declared.default.is_none()).map(|(name, _)| name.as_str())
    }

    /// Every parameter's value, as a map. `hide` hears each secret one, whatever else is wrong.
    pub fn bind(&self, settings: &Settings, hide: &dyn Fn(&Json)) -> Result<Json, Vec<Problem>> {
        let names: Vec<_> = self.0.keys().map(String::as_str).collect();
        let unknown = settings.keys().filter(|name| !self.0.contains_key(*name));
        let unknown = unknown.map(|name| {
            Problem::new(format!("the file has no parameter {}; {}", quote(name), suggest(name, &names)))
        });
        let mut values = Map::new();
        let mut problems = unknown.collect::<Vec<_>>();
        for (name, (at, declared)) in &self.0 {
            let given = settings.get(name);
            let Some(value) = given.map_or_else(|| declared.default.clone(), |given| declared.value(given))
            else {
                let r#type = declared.r#type.or_else(|| declared.default.as_ref().and_then(ParamType::of));
                let about =
                    declared.description.as_ref().map(|about| format!(" ({about})")).unwrap_or_default();
                problems.push(Problem::at(*at, match r#type.filter(|_| given.is_some()) {
                    Some(r#type) => format!("the parameter `{name}` takes a {type}; give it one"),
                    None => format!("the parameter `{name}`{about} has no value; give it one, as with `--set {name}=VALUE`"),
                }));
                continue;
            };
            if declared.is_secret && given != Some(&Given::Unknown) {
                hide(&value);
            }
            values.insert(name.clone(), value);
        }
        if problems.is_empty() { Ok(values.into()) } else { Err(problems) }
    }
}
