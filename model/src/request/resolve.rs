//! Puts a file's parameters into its tree. A value is never read as YAML, and never searched for references.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde_json::Value as Json;

use crate::document::{self, Entry, Node, Path, Segment, Template, Value};
use crate::limits;
use crate::params::{Declarations, Given, Settings};
use crate::problem::{Invalid, Position, Problem, invalid};
use crate::value::fold;

/// The keys that decide which resources there are, and what they are called.
const SHAPING: &[&str] =
    &["", "spec", "resources", "type", "id", "name", "count", "status", "state", "volumes", "nics"];

/// Takes the place of an SSH key that is not known yet. Any other stand-in would be refused there.
const STAND_IN_KEY: &str = "ssh-ed25519 unknown";
/// Takes `params` out of each request. What is left of one that held nothing else is dropped.
pub(super) fn take_declarations(documents: &[Node]) -> Result<(Declarations, Vec<Node>), Problem> {
    let mut declared = Declarations::default();
    let mut requests = Vec::new();
    for request in documents.iter().flat_map(super::read::requests_in) {
        let (params, rest): (Vec<_>, Vec<_>) =
            request.entries()?.iter().cloned().partition(|entry| fold(&entry.key) == Path::PARAMS);
        params.iter().try_for_each(|entry| declared.add(&entry.value))?;
        if params.is_empty() || !rest.is_empty() {
            requests.push(Node { value: Value::Map(rest.into()), ..request.clone() });
        }
    }
    Ok((declared, requests))
}

pub(super) struct Resolver<'a> {
    values: Json,
    settings: &'a Settings,
    has_params: bool,
    /// The file's, with what has been put in.
    pub size: usize,
    /// Where a stand-in took the place of an unknown value.
    pub guessed: BTreeSet<Position>,
    /// A stand-in has decided which resources there are, so the real values could give others.
    pub has_guessed_shape: bool,
}

impl<'a> Resolver<'a> {
    pub fn new(declared: &Declarations, values: Json, settings: &'a Settings, size: usize) -> Self {
        Self {
            values,
            settings,
            has_params: !declared.is_empty(),
            size,
            guessed: BTreeSet::new(),
            has_guessed_shape: false,
        }
    }

    /// `key` is the nearest one above the node.
    pub fn resolve(&mut self, node: &Node, key: &str, depth: usize) -> Result<Node, Problem> {
        let value = match &node.value {
            Value::Text(text) if text.contains("${{") => {
                let value = self.fill(text, key, node.at)?;
                if depth + depth_of(&value) > limits::DEPTH {
                    return Err(document::too_deep(node.at));
                }
                return Ok(Node::from_json(&value, node.at));
            }
            Value::Text(_) | Value::Null(_) => return Ok(node.clone()),
            Value::List(items) => Value::List(
                items.iter().map(|item| self.resolve(item, key, depth + 1)).collect::<Result<_, _>>()?,
            ),
            Value::Map(entries) => Value::Map(self.entries(entries, depth + 1)?.into()),
        };
        Ok(Node { value, ..node.clone() })
    }

    fn entries(&mut self, entries: &[Entry], depth: usize) -> Result<Vec<Entry>, Problem> {
        let mut seen = HashSet::default();
        let resolve = |entry: &Entry| {
            let key = if entry.key.contains("${{") {
                document::text_of(&self.fill(&entry.key, "key", entry.at)?).into()
            } else {
                entry.key.clone()
            };
            if !seen.insert(key.clone()) {
                return Err(document::repeated(&key, entry.at));
            }
            Ok(Entry {
                value: self.resolve(&entry.value, &key, depth)?,
                key,
                at: entry.at,
                merged: entry.merged,
            })
        };
        entries.iter().map(resolve).collect()
    }

    fn fill(&mut self, text: &str, key: &str, at: Position) -> Result<Json, Problem> {
        let key = fold(key);
        // Braces in a guest's own configuration may be meant for something in the guest.
        let template = match key.as_str() {
            "userdata" if !self.has_params => return Ok(text.into()),
            "userdata" => Template::parse_only("params.", text),
            _ if !self.has_params => Template::parse_only("param", text),
            _ => Template::parse(text),
        };
        let template = template.map_err(|invalid| Problem::at(at, invalid))?;
        let is_unknown = |path: &Path| matches!(path.rest.first(), Some(Segment::Key(name)) if self.settings.get(name) == Some(&Given::Unknown));
        if template.references().any(is_unknown) {
            self.guessed.insert(at);
            self.has_guessed_shape |= SHAPING.contains(&key.as_str());
            if key == "sshauthorizedkeys" {
                return Ok(STAND_IN_KEY.into());
            }
        }
        let is_whole = template.whole().is_some();
        let mut find = |path: &Path| {
            let value = find(&self.values, path, is_whole).map_err(|invalid| Problem::at(at, invalid))?;
            self.size += document::text_of(value).len();
            if self.size > limits::BYTES { Err(document::too_large(at)) } else { Ok(value.clone()) }
        };
        match template.whole() {
            Some(path) => find(path),
            None => {
                let is_yaml = key == "userdata" && text.starts_with("#cloud-config");
                let put = |path: &Path, _: &str| match document::text_of(&find(path)?) {
                    value if is_yaml && value.trim_end().contains(['\n', '\r']) => Err(Problem::at(
                        at,
                        format!(
                            "`{path}` has several lines, which would change this cloud-config; pass all of `user_data` as a parameter"
                        ),
                    )),
                    value => Ok(value),
                };
                template.fill(put).map(Json::from)
            }
        }
    }
}

fn find<'a>(values: &'a Json, path: &Path, is_whole: bool) -> Result<&'a Json, Invalid> {
    if !path.is_param() {
        invalid!("a request cannot refer to `{path}`; write `params.NAME`, or `$${{{{` for the text itself");
    }
    if values.as_object().is_some_and(serde_json::Map::is_empty) {
        invalid!("`{path}` is not declared; list it under `params:`");
    }
    match path.follow(values)? {
        Json::Null if !is_whole => {
            invalid!("`{path}` has no value, and is part of a longer text; give it one")
        }
        value => Ok(value),
    }
}

fn depth_of(value: &Json) -> usize {
    match value {
        Json::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Json::Object(entries) => 1 + entries.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}
