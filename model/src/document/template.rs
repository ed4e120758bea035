//! Text with references, such as `http://${{ infra.vms.web.addresses[0] }}/`. `$${{` stands for a plain `${{`.

use std::fmt;

use serde_json::Value;

use crate::problem::{Invalid, invalid, quote, suggest};
use crate::value::tidy;

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    Reference(Path),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub root: String,
    pub rest: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Key(String),
    Index(usize),
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        Self::parse_only("", text)
    }

    /// Only what begins with `prefix` inside the braces is special. The rest may be another tool's syntax.
    pub fn parse_only(prefix: &str, mut text: &str) -> Result<Self, Invalid> {
        let mut parts = Vec::new();
        let mut plain = String::new();
        while let Some((before, after)) = text.split_once(OPEN) {
            text = after;
            if !after.trim_start().starts_with(prefix) {
                plain.extend([before, OPEN]);
            } else if let Some(before) = before.strip_suffix('$') {
                plain.extend([before, OPEN]);
            } else {
                let Some((inside, after)) = after.split_once(CLOSE) else {
                    invalid!(
                        "this `{OPEN}` is never closed; add `{CLOSE}`, or write `${OPEN}` for the text itself"
                    );
                };
                plain += before;
                parts.extend((!plain.is_empty()).then(|| Part::Text(std::mem::take(&mut plain))));
                parts.push(Part::Reference(inside.trim().parse()?));
                text = after;
            }
        }
        plain += text;
        parts.extend((!plain.is_empty()).then_some(Part::Text(plain)));
        Ok(Self(parts))
    }

    pub fn references(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter_map(|part| if let Part::Reference(path) = part { Some(path) } else { None })
    }

    /// The reference that is all of it, whose value then keeps its type.
    pub fn whole(&self) -> Option<&Path> {
        self.references().next().filter(|_| self.0.len() == 1)
    }

    /// `put` is given each reference and the text so far, and says what goes in its place.
    pub fn fill<E>(&self, mut put: impl FnMut(&Path, &str) -> Result<String, E>) -> Result<String, E> {
        self.0.iter().try_fold(String::new(), |text, part| match part {
            Part::Text(plain) => Ok(text + plain),
            Part::Reference(path) => put(path, &text).map(|value| text + &value),
        })
    }
}

impl Path {
    pub const PARAMS: &str = "params";

    /// Whether a key can be written after a dot.
    pub fn is_word(text: &str) -> bool {
        !text.is_empty() && text.chars().all(is_in_word)
    }

    pub fn is_param(&self) -> bool {
        self.root == Self::PARAMS
    }

    /// What it leads to from `root`, the value of its first name.
    pub fn follow<'a>(&self, root: &'a Value) -> Result<&'a Value, Invalid> {
        self.rest.iter().enumerate().try_fold(root, |value, (depth, segment)| {
            let found = match (segment, value) {
                (Segment::Key(key), Value::Object(entries)) => entries.get(key),
                (Segment::Index(index), Value::Array(items)) => items.get(*index),
                _ => None,
            };
            found.ok_or_else(|| {
                let outer = Self { root: self.root.clone(), rest: self.rest[..depth].to_vec() };
                Invalid(match (segment, value) {
                    (_, Value::Object(entries)) if entries.is_empty() => {
                        format!("`{self}` does not exist, since `{outer}` is empty")
                    }
                    (Segment::Key(key), Value::Object(entries)) => {
                        let keys: Vec<_> = entries.keys().map(String::as_str).collect();
                        format!("`{outer}` has no {}; {}", quote(key), suggest(key, &keys))
                    }
                    (_, Value::Object(_)) => format!("`{outer}` is a map; name one of its keys"),
                    (Segment::Index(index), Value::Array(items)) => {
                        format!("`{outer}` has no item {index}; it has {}, counted from 0", items.len())
                    }
                    (_, Value::Array(_)) => {
                        format!("`{outer}` is a list; choose an item, as in `{outer}[0]`")
                    }
                    _ => format!("`{outer}` is a single value, so `{self}` does not exist"),
                })
            })
        })
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-') || unicode_normalization::char::is_combining_mark(c)
}

fn word(text: &str) -> Option<(String, &str)> {
    let rest = text.trim_start_matches(is_in_word);
    (rest.len() < text.len()).then(|| (tidy(&text[..text.len() - rest.len()]), rest))
}

fn segment(text: &str) -> Option<(Segment, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        return word(text).map(|(key, rest)| (Segment::Key(key), rest));
    }
    let inside = text.strip_prefix('[')?;
    if let Some(mark) = inside.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        let (key, rest) = inside[1..].split_once(mark)?;
        return Some((Segment::Key(key.to_owned()), rest.strip_prefix(']')?));
    }
    let (index, rest) = inside.split_once(']')?;
    Some((Segment::Index(index.trim().parse().ok()?), rest))
}

impl std::str::FromStr for Path {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let (root, mut left) = word(text)?;
            let mut rest = Vec::new();
            while !left.is_empty() {
                let (next, after) = segment(left)?;
                rest.push(next);
                left = after;
            }
            Some(Self { root, rest })
        };
        read().ok_or_else(|| {
            Invalid(format!(
                "{} is not a reference; write one such as `params.name` or `step.list[0]['a key']`",
                quote(text)
            ))
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.root)?;
        self.rest.iter().try_for_each(|segment| match segment {
            Segment::Key(key) if Self::is_word(key) => write!(f, ".{key}"),
            Segment::Key(key) => write!(f, "[{key:?}]"),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}

impl From<Path> for Template {
    fn from(path: Path) -> Self {
        Self(vec![Part::Reference(path)])
    }
}
