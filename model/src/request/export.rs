//! Writes a request as a person would: without defaults, with each VM's own volumes and NICs inside it, with `count` for
//! VMs that are alike, and with a parameter for each secret.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::{Map, Value, json};

use super::{Request, RequestFile, Resource, canonical};
use crate::document::portable_json;
use crate::fields::Secrets;
use crate::kinds::{Kind, Type};

type Entry = Map<String, Value>;

/// The only key of a map that stands for a secret, until that has a parameter. No field or label can be called so.
const SECRET: &str = "\0";

/// Applying the result, with its parameters set, states the same as `request`.
pub fn export(request: &Request) -> Value {
    let mut entries: Vec<_> =
        request.resources.iter().map(|resource| (resource.kind(), tidy(resource))).collect();
    put_parts_inside(&mut entries);
    let mut spec: Vec<Value> = count_alike(entries).into_iter().map(Value::from).collect();
    spec.extend(request.nodes.iter().map(canonical::node));

    let mut params = Entry::new();
    for entry in &mut spec {
        let name =
            entry.get("name").or(entry.get("id")).and_then(Value::as_str).unwrap_or_default().to_owned();
        name_secrets(entry, &[&name], &mut params);
    }
    let mut rest = json!({"id": request.id, "annotations": request.annotations, "spec": spec});
    escape(&mut rest, !params.is_empty());

    let mut file = Entry::from_iter([("id".to_owned(), rest["id"].take())]);
    file.extend((!params.is_empty()).then(|| ("params".to_owned(), params.into())));
    file.extend(
        (!request.annotations.is_empty()).then(|| ("annotations".to_owned(), rest["annotations"].take())),
    );
    file.insert("spec".to_owned(), rest["spec"].take());
    file.into()
}

/// What the reader makes of one entry of `spec`.
fn meaning(entry: &Value) -> Option<Vec<Resource>> {
    let file = RequestFile::parse(portable_json(&json!({"id": "x", "spec": [entry]})).as_bytes()).ok()?;
    file.requests.into_iter().next().map(|request| request.resources)
}

/// A default can depend on other fields, so the reader is asked whether each can be left out.
fn tidy(resource: &Resource) -> Entry {
    let [mut shown, masked] =
        [Secrets::Shown, Secrets::Masked].map(|secrets| canonical::resource(resource, secrets));
    let meant = meaning(&shown);
    let keys =
        shown.as_object().into_iter().flatten().filter(|(_, value)| value.is_string() || value.is_boolean());
    let mut optional: Vec<_> = keys
        .map(|(key, _)| key.clone())
        .filter(|key| !matches!(key.as_str(), "type" | "name" | "id"))
        .collect();
    // What chooses the defaults of other fields comes before those, and is kept.
    optional.reverse();
    for key in optional.iter().take_while(|_| meant.is_some()) {
        let mut shorter = shown.clone();
        shorter.as_object_mut().map(|entry| entry.shift_remove(key));
        if meaning(&shorter) == meant {
            shown = shorter;
        }
    }
    mark_secrets(&mut shown, &masked);
    let Value::Object(mut entry) = shown else { return Entry::new() };
    if resource.r#type == Type::Vm {
        entry.insert("type".to_owned(), Kind::Vm.as_str().into());
    }
    entry
}

fn mark_secrets(shown: &mut Value, masked: &Value) {
    match shown {
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(key, inner)| mark_secrets(inner, &masked[key]))
        }
        Value::Array(items) => items
            .iter_mut()
            .zip(0..)
            .for_each(|(inner, index): (_, usize)| mark_secrets(inner, &masked[index])),
        _ if shown != masked => *shown = json!({SECRET: shown.take()}),
        _ => {}
    }
}

/// Moves each volume and NIC that is named after its VM into that VM's list.
fn put_parts_inside(entries: &mut Vec<(Kind, Entry)>) {
    let name_of = |entry: &Entry| entry.get("name").and_then(Value::as_str).map(str::to_owned);
    let places: HashMap<_, _> = entries
        .iter()
        .zip(0..)
        .filter_map(|((kind, entry), index)| Some(((*kind, name_of(entry)?), index)))
        .collect();
    for vm in 0..entries.len() {
        let Some(prefix) =
            name_of(&entries[vm].1).filter(|_| entries[vm].0 == Kind::Vm).map(|name| name + "-")
        else {
            continue;
        };
        for (kind, stem) in [(Kind::Volume, "disk"), (Kind::Nic, "nic")] {
            let Some(Value::Array(mut items)) = entries[vm].1.get(kind.plural()).cloned() else { continue };
            for (position, item) in items.iter_mut().enumerate() {
                let name = item.as_str().unwrap_or_default().to_owned();
                let suffix = name.strip_prefix(&prefix).filter(|suffix| is_plain_name(suffix));
                let Some((suffix, &index)) = suffix.zip(places.get(&(kind, name.clone()))) else { continue };
                let mut part: Entry = std::mem::take(&mut entries[index].1);
                part.insert("name".to_owned(), suffix.into());
                part.retain(|key, value| match key.as_str() {
                    "type" => value == Type::SharedVolume.as_str(),
                    "name" => suffix != format!("{stem}{position}"),
                    _ => true,
                });
                *item = part.into();
            }
            entries[vm].1.insert(kind.plural().to_owned(), items.into());
        }
    }
    entries.retain(|(_, entry)| !entry.is_empty());
}

/// Whether the reader takes the text for a name, and for just that name.
fn is_plain_name(text: &str) -> bool {
    matches!(text.parse(), Ok(crate::value::Reference::Name(name)) if name.as_str() == text)
}

/// Writes the VMs `NAME-1` to `NAME-n` as one, as far as they differ in nothing else.
fn count_alike(entries: Vec<(Kind, Entry)>) -> Vec<Entry> {
    let member = |entry: &Entry| {
        let (group, number) = entry.get("name")?.as_str()?.rsplit_once('-')?;
        let number = number.parse::<u64>().ok().filter(|parsed| parsed.to_string() == number)?;
        is_plain_name(group).then(|| (group.to_owned(), number))
    };
    let mut written: Vec<Entry> = Vec::new();
    // For each group, where its first member stands, and how many it has.
    let mut groups = BTreeMap::<String, (usize, u64)>::new();
    for (kind, entry) in entries {
        if let Some((group, number)) = member(&entry).filter(|_| kind == Kind::Vm) {
            let is_alike = |first: &Entry| {
                first
                    .iter()
                    .filter(|(key, _)| *key != "name")
                    .eq(entry.iter().filter(|(key, _)| *key != "name"))
            };
            match groups.get_mut(&group) {
                Some((first, count)) if *count + 1 == number && is_alike(&written[*first]) => {
                    *count = number;
                    continue;
                }
                None if number == 1 => drop(groups.insert(group, (written.len(), 1))),
                _ => {}
            }
        }
        written.push(entry);
    }
    for (group, (first, count)) in groups.into_iter().filter(|(_, (_, count))| *count > 1) {
        written[first].insert("name".to_owned(), group.into());
        written[first].shift_insert(2, "count".to_owned(), count.into());
    }
    written
}

/// Declares a parameter for each secret, such as `web_vnc_password`, and leaves its name where the secret was.
fn name_secrets(value: &mut Value, path: &[&str], params: &mut Entry) {
    match value {
        Value::Object(entries) if entries.contains_key(SECRET) => {
            let (resource, field) = (path[0], path[path.len() - 1]);
            let stem = format!("{resource}_{field}").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let numbered = (2..).map(|number| format!("{stem}_{number}"));
            let name = std::iter::once(stem.clone())
                .chain(numbered)
                .find(|name| !params.contains_key(name))
                .unwrap_or(stem.clone());
            let description = format!("`{}` of {resource}", path[1..].join("."));
            params.insert(name.clone(), json!({"secret": true, "description": description}));
            entries.insert(SECRET.to_owned(), name.into());
        }
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(key, inner)| name_secrets(inner, &[path, &[key]].concat(), params))
        }
        Value::Array(items) => items.iter_mut().zip(0..).for_each(|(inner, index): (_, usize)| {
            name_secrets(inner, &[path, &[&index.to_string()]].concat(), params);
        }),
        _ => {}
    }
}

/// Keeps the user's own `${{` from being taken for a reference, and writes the references to parameters.
fn escape(value: &mut Value, has_params: bool) {
    let escaped = |text: &str| {
        let mut pieces = text.split("${{");
        let first = pieces.next().unwrap_or_default().to_owned();
        // A file without parameters leaves other tools' braces alone.
        pieces.fold(first, |all, piece| {
            all + if has_params || piece.trim_start().starts_with("param") { "$${{" } else { "${{" } + piece
        })
    };
    match value {
        Value::Object(entries) => match entries.get(SECRET).and_then(Value::as_str) {
            Some(name) => *value = format!("${{{{ params.{name} }}}}").into(),
            None => {
                entries.values_mut().for_each(|inner| escape(inner, has_params));
                *entries =
                    std::mem::take(entries).into_iter().map(|(key, inner)| (escaped(&key), inner)).collect();
            }
        },
        Value::Array(items) => items.iter_mut().for_each(|inner| escape(inner, has_params)),
        Value::String(text) => *text = escaped(text),
        _ => {}
    }
}
