//! What an update changes, field by field, as a plan shows it.

use hostler_api::wire::FieldChange;
use hostler_model::fields::Secrets;
use hostler_model::kinds::Power;
use hostler_model::value::{Id, Name};
use serde_json::json;

use crate::records::{Key, Record, Records, Resource};

/// The changes to the resources that existed at `mark`.
pub fn diff(records: &Records, mark: usize) -> Vec<FieldChange> {
    let before = records.before(mark);
    let old = |id: Id| before.get(&Key::Resource(id)).copied().flatten().and_then(Record::resource);
    let name_of = |id: Id| {
        records.resource(id).or_else(|| old(id)).map_or_else(|| id.into(), |resource| resource.name.clone())
    };
    let mut pairs: Vec<_> = before
        .values()
        .filter_map(|old| (*old)?.resource())
        .filter_map(|old| Some((old, records.resource(old.id)?)))
        .collect();
    pairs.sort_by_cached_key(|(_, new)| (new.kind(), new.name.natural_order()));
    pairs.into_iter().flat_map(|(old, new)| changes(old, new, &name_of)).collect()
}

/// Secrets are compared as they are, and shown masked.
fn changes(old: &Resource, new: &Resource, name_of: &impl Fn(Id) -> Name) -> Vec<FieldChange> {
    let fields = |resource: &Resource, secrets| {
        let mut fields = resource.written_spec(name_of, secrets);
        fields.insert("name".to_owned(), json!(resource.name));
        fields.insert("labels".to_owned(), json!(resource.labels));
        fields.insert("type".to_owned(), json!(resource.spec().r#type()));
        fields
    };
    let was = fields(old, Secrets::Shown);
    let is = fields(new, Secrets::Shown);
    let from = fields(old, Secrets::Masked);
    let to = fields(new, Secrets::Masked);
    let at_restart = needing_restart(old, new);
    let keys = is.keys().chain(was.keys().filter(|key| !is.contains_key(*key)));
    keys.filter(|key| was.get(*key) != is.get(*key))
        .map(|key| FieldChange {
            kind: new.kind(),
            name: new.name.clone(),
            field: key.clone(),
            from: from.get(key).cloned().unwrap_or_default(),
            to: to.get(key).cloned().unwrap_or_default(),
            needs_restart: at_restart.contains(&key.as_str()),
        })
        .collect()
}

/// Only a guest that runs on through the update has anything to wait for.
fn needing_restart(old: &Resource, new: &Resource) -> Vec<&'static str> {
    match (old.vm(), new.vm()) {
        (Some(was), Some(is))
            if old.node.is_some() && was.status == Power::Running && is.status == Power::Running =>
        {
            was.needing_restart(is)
        }
        _ => Vec::new(),
    }
}
