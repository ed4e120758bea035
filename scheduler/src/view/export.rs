//! A request as its records now state it, for `export`.

use std::convert::Infallible;

use hostler_api::wire::{ApiError, Collection};
use hostler_model::kinds::{Image, Location, Spec};
use hostler_model::placement::Annotations;
use hostler_model::request as stated;
use hostler_model::request::StatedNode;
use hostler_model::value::{Id, Name, Reference};

use super::Viewer;
use crate::outcome::not_found;
use crate::records::{Node, Records, RequestId, Resource};

impl Viewer<'_> {
    /// It holds the request's secrets, which [`hostler_model::request::export`] takes out.
    pub fn stated_request(&self, name: &Name) -> Result<stated::Request, ApiError> {
        let (records, id) = (self.records, RequestId::new(&self.caller.project, name));
        let nodes =
            records.nodes().filter(|_| id.project.is_default()).filter_map(|node| stated_node(node, name));
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_cached_key(|node| node.title().natural_order());
        let annotations = match records.request(&id) {
            Some(request) => request.annotations.clone(),
            None if nodes.is_empty() => return Err(not_found(Collection::Requests, name)),
            None => Annotations::default(),
        };
        let mut owned: Vec<_> = records.owned_by(&id).filter(|resource| !resource.deleting).collect();
        owned.sort_by_cached_key(|resource| (resource.kind(), resource.name.natural_order()));
        let resources = owned.into_iter().map(|resource| stated_resource(records, resource)).collect();
        Ok(stated::Request { id: id.name, id_is_default: false, annotations, resources, nodes })
    }
}

/// What the request has set on a node, as far as the node still has that.
fn stated_node(node: &Node, request: &Name) -> Option<StatedNode> {
    let mut marks = node.stated.get(request)?.clone();
    marks.labels.retain(|key, value| node.labels.get(key) == Some(value));
    marks.taints.retain(|taint| node.taints.contains(taint));
    Some(StatedNode {
        id: None,
        name: Some(node.name.clone()),
        labels: marks.labels,
        taints: marks.taints,
        unschedulable: (marks.unschedulable && node.unschedulable).then_some(true),
        arch: None,
        capacity: None,
    })
}

fn stated_resource(records: &Records, resource: &Resource) -> stated::Resource {
    let refer = |id: &Id| Reference::from(records.reference_in(resource.project(), *id));
    let Ok(mut spec) = resource
        .spec()
        .resolve(|used| Ok::<_, Infallible>(refer(used.target)), |share| Ok(Some(refer(share))));
    if let Spec::Volume(volume) = &mut spec {
        if let Some(destination) = resource.destination() {
            volume.location =
                destination.share().map_or(Location::Local, |share| Location::Share(Some(refer(&share))));
        }
        // What a disk was once copied or uploaded from says nothing about how to make it again.
        let was_for_once = |image: &mut Image| match image {
            Image::Url(download) => download.is_upload(),
            Image::Volume(_) | Image::Backup(_) => true,
            Image::Named(_) => false,
        };
        volume.image.take_if(|image| resource.is_made() && was_for_once(image));
    }
    let is_unnamed = resource.name == Name::from(resource.id);
    stated::Resource {
        id: is_unnamed.then_some(resource.id),
        name: (!is_unnamed).then(|| resource.name.clone()),
        renamed_from: Vec::new(),
        r#type: spec.as_ref().r#type(),
        type_is_default: false,
        labels: (*resource.labels).clone(),
        spec: Some(spec),
        attachments: Vec::new(),
    }
}
