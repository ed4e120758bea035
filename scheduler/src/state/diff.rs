//! What an update changes, field by field, as a plan shows it.

use std::convert::Infallible;

use hostler_api::wire::FieldChange;
use hostler_model::request::spec_fields;
use hostler_model::resource::{Image, Power, Spec, Vm, Volume};
use hostler_model::value::{Id, Name, Secret};
use serde_json::{Map, Value, json};

use super::edit::needing_restart;
use super::{Cluster, Key, Record, Resource};

/// A spec's fields as a request spells them. `secret` says what stands for each secret.
pub fn fields(
    resource: &Resource,
    name_of: impl Fn(Id) -> Name,
    secret: impl Fn(&Secret) -> Option<Secret>,
) -> Map<String, Value> {
    let Ok(mut spec) = resource.spec.resolve(|used| Ok::<_, Infallible>(name_of(*used.target)));
    match &mut spec {
        Spec::Vm(vm) => {
            let secrets = vm
                .cloud_init
                .iter_mut()
                .map(|cloud_init| &mut cloud_init.user_data)
                .chain([&mut vm.vnc_password]);
            secrets.for_each(|field| *field = field.as_ref().and_then(&secret));
        }
        Spec::Volume(Volume { image: Some(Image::Url(download)), .. }) => {
            download.url = download.public_url()
        }
        _ => {}
    }
    spec_fields(&spec)
}

impl Cluster {
    /// Of the records written since `mark`.
    pub(super) fn diff(&self, mark: usize) -> Vec<FieldChange> {
        let before = self.before(mark);
        let old = |id: Id| before.get(&Key::Resource(id)).copied().flatten().and_then(Record::resource);
        let name_of = |id: Id| {
            self.resource(id).or_else(|| old(id)).map_or_else(|| id.into(), |resource| resource.name.clone())
        };
        let mut pairs: Vec<_> = before
            .values()
            .filter_map(|old| (*old)?.resource())
            .filter_map(|old| Some((old, self.resource(old.id)?)))
            .collect();
        pairs.sort_by_cached_key(|(_, new)| (new.kind(), new.name.natural_order()));
        let mut diff = Vec::new();
        for (old, new) in pairs {
            let all = |resource: &Resource, secret: fn(&Secret) -> Option<Secret>| {
                let mut all = fields(resource, name_of, secret);
                all.extend(
                    [
                        ("name", json!(resource.name)),
                        ("labels", json!(resource.labels)),
                        ("type", json!(resource.spec.r#type())),
                    ]
                    .map(|(key, value)| (key.to_owned(), value)),
                );
                all
            };
            let [was, is] = [old, new].map(|resource| all(resource, |secret| Some(secret.clone())));
            let [from, to] = [old, new].map(|resource| all(resource, |_| Some(Secret::new("(hidden)"))));
            let runs_on = |(was, is): &(&Vm<Id>, &Vm<Id>)| {
                old.node.is_some() && (was.status, is.status) == (Power::Running, Power::Running)
            };
            let at_restart = old
                .vm()
                .zip(new.vm())
                .filter(runs_on)
                .map(|(was, is)| needing_restart(was, is))
                .unwrap_or_default();
            for field in is
                .keys()
                .chain(was.keys().filter(|field| !is.contains_key(*field)))
                .filter(|field| was.get(*field) != is.get(*field))
            {
                let [from, to] = [&from, &to].map(|shown| shown.get(field).cloned().unwrap_or_default());
                diff.push(FieldChange {
                    kind: new.kind(),
                    name: new.name.clone(),
                    field: field.clone(),
                    from,
                    to,
                    needs_restart: at_restart.contains(&field.as_str()),
                });
            }
        }
        diff
    }
}
