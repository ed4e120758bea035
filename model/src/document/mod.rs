//! YAML or JSON as a tree in which every node knows its position.
//!
//! Scalars stay text, and the field that holds one decides what it means: `no` is not `false` until a flag
//! is read from it. Aliases share their target, and count in full against the limits on size and depth.

mod decode;
mod template;
mod typed;

use std::rc::Rc;

use foldhash::{HashMap, HashSet, HashSetExt};
use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Tag};

pub use decode::decode;
pub use template::{Part, Path, Segment, Template};
pub use typed::{Numbers, portable_json, scalar, text_of};

use crate::limits;
use crate::problem::{Position, Problem, quote};

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Position,
    pub value: Value,
    /// A scalar without quotes or a tag, which [`Node::to_json`] may take for a number or a flag.
    pub is_bare: bool,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing, `~` or `null`, with the text as typed.
    Null(Rc<str>),
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Rc<str>,
    pub at: Position,
    pub value: Node,
    /// Came from a `<<` merge, so that the map's own keys override it.
    pub merged: bool,
}

/// Parses every document in a file, leaving out the empty ones. Also returns their size, with aliases expanded.
pub fn parse(bytes: &[u8]) -> Result<(Vec<Node>, usize), Problem> {
    let text = decode(bytes)?;
    let mut tree = Tree::default();
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| syntax(&error, &text))?;
        tree.take(event, position(&span.start))?;
    }
    Ok((tree.documents, tree.bytes))
}

pub(crate) fn too_large(at: Position) -> Problem {
    let limit = limits::BYTES >> 20;
    Problem::at(
        at,
        format!("this is past the limit of {limit} MiB, with aliases and `count` expanded; split the file"),
    )
}

pub(crate) fn too_deep(at: Position) -> Problem {
    Problem::at(at, format!("this is past the limit of {} levels of nesting; flatten it", limits::DEPTH))
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

fn syntax(error: &ScanError, text: &str) -> Problem {
    let at = position(error.marker());
    let cause = error.info();
    if cause.contains("recursion") || cause.contains("nesting") {
        return too_deep(at);
    }
    let line = text.lines().nth(at.line - 1).unwrap_or_default();
    let indentation = &line[..line.len() - line.trim_start().len()];
    let remedy = if indentation.contains(|c| c != ' ') {
        "indent with plain spaces"
    } else if line.contains("${{") {
        "inside `{…}` or `[…]`, put a value that holds `${{` in quotes"
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if text.lines().take(at.line).any(|line| line.trim_start().starts_with("//")) {
        "begin a comment with `#`, not `//`"
    } else {
        "check the indentation, quotes and brackets here and just above"
    };
    Problem::at(at, format!("this is not valid YAML or JSON: {cause}; {remedy}"))
}

/// A finished node, with what it adds to the limits each time it is used.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    depth: usize,
}

/// A list or map whose end has not been read yet.
struct Open {
    at: Position,
    anchor: usize,
    bytes_before: usize,
    depth: usize,
    children: Vec<Node>,
}

#[derive(Default)]
struct Tree {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    bytes: usize,
}

impl Tree {
    fn take(&mut self, event: Event<'_>, at: Position) -> Result<(), Problem> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                check_tag(tag.as_deref(), at)?;
                let tagged_text = tag.is_some_and(|tag| tag.core_suffix() != Some("null"));
                let is_bare = matches!(style, ScalarStyle::Plain { .. }) && !tagged_text;
                let null = is_bare && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let bytes = value.len() + 1;
                self.charge(bytes, at)?;
                let value = if null { Value::Null(value.into()) } else { Value::Text(value.into()) };
                self.finish(Measured { node: Node { at, value, is_bare }, bytes, depth: 0 }, anchor_id);
            }
            Event::Alias { anchor_id, .. } => {
                let Some(target) = self.anchors.get(&anchor_id).cloned() else {
                    return Err(Problem::at(at, "this alias is inside what it refers to; remove it"));
                };
                self.charge(target.bytes, at)?;
                if self.open.len() + target.depth > limits::DEPTH {
                    return Err(too_deep(at));
                }
                self.finish(target, 0);
            }
            Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                check_tag(tag.as_deref(), at)?;
                if self.open.len() == limits::DEPTH {
                    return Err(too_deep(at));
                }
                let bytes_before = self.bytes;
                self.charge(1, at)?;
                self.open.push(Open {
                    at,
                    anchor: anchor_id,
                    bytes_before,
                    depth: 0,
                    children: Vec::with_capacity(16),
                });
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Value::List(items.into())))?,
            Event::MappingEnd { .. } => self.close(map)?,
            _ => {}
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize, at: Position) -> Result<(), Problem> {
        self.bytes += bytes;
        if self.bytes > limits::BYTES { Err(too_large(at)) } else { Ok(()) }
    }

    fn close(&mut self, build: fn(Vec<Node>) -> Result<Value, Problem>) -> Result<(), Problem> {
        if let Some(open) = self.open.pop() {
            let node = Node { at: open.at, value: build(open.children)?, is_bare: false };
            self.finish(
                Measured { node, bytes: self.bytes - open.bytes_before, depth: open.depth + 1 },
                open.anchor,
            );
        }
        Ok(())
    }

    fn finish(&mut self, done: Measured, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, done.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(done.depth);
                parent.children.push(done.node);
            }
            None if matches!(done.node.value, Value::Null(_)) => {}
            None => self.documents.push(done.node),
        }
    }
}

fn check_tag(tag: Option<&Tag>, at: Position) -> Result<(), Problem> {
    match tag {
        Some(tag) if tag.core_suffix().is_none() => {
            Err(Problem::at(at, "YAML tags mean nothing here; put a value that begins with `!` in quotes"))
        }
        _ => Ok(()),
    }
}

/// Pairs up keys and values, refuses a repeated key, and resolves `<<`.
fn map(children: Vec<Node>) -> Result<Value, Problem> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut seen = HashSet::with_capacity(children.len() / 2);
    let mut merges = Vec::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let (Value::Text(text) | Value::Null(text)) = key.value else {
            return Err(Problem::at(
                key.at,
                "a key must be text; put a value that begins with `{` in quotes",
            ));
        };
        if !seen.insert(text.clone()) {
            return Err(repeated(&text, key.at));
        }
        match (&*text, &value.value) {
            ("<<", Value::List(maps)) => merges.extend(maps.iter().cloned()),
            ("<<", _) => merges.push(value),
            _ => entries.push(Entry { key: text, at: key.at, value, merged: false }),
        }
    }
    for merge in merges {
        let Value::Map(merged) = merge.value else {
            return Err(Problem::at(merge.at, "`<<` merges maps only; give it an alias of a map"));
        };
        let new = merged.iter().filter(|entry| seen.insert(entry.key.clone()));
        entries.extend(new.map(|entry| Entry { merged: true, ..entry.clone() }));
    }
    Ok(Value::Map(entries.into()))
}

pub(crate) fn repeated(key: &str, at: Position) -> Problem {
    Problem::at(at, format!("the key {} is repeated; keep one", quote(key)))
}
