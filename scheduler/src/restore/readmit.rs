//! Nodes that have joined since the backup was taken.

use hostler_api::tls::Fingerprint;
use hostler_api::wire::Holdings;
use hostler_model::assigned::{Assignment, Duty};
use hostler_model::node::Facts;
use hostler_model::value::{Id, Name, Reference};

use super::begin::awaited;
use super::differences::{difference, list_differences};
use crate::clock::Timestamp;
use crate::records::{Departed, Node, Records};

/// Stands for the key of a node that is known only from another's word.
fn no_key(node: Id) -> Fingerprint {
    Fingerprint::of(node.0.as_bytes())
}

pub fn has_departed(records: &Records, node: Id, key: Fingerprint) -> bool {
    records.is_departed_key(key) || records.is_departed_key(no_key(node))
}

/// Whether a certificate of the cluster's is that of a node which joined after the backup.
pub fn may_readmit(records: &Records, node: Id, key: Fingerprint) -> bool {
    records.restore().is_some()
        && records.node(node).is_none_or(|known| known.key == no_key(node))
        && !has_departed(records, node, key)
}

pub fn own_assignment<'a>(records: &Records, node: Id, holdings: &'a Holdings) -> Option<&'a Assignment> {
    holdings.assignment.as_ref().filter(|held| (held.cluster, held.node) == (records.settings().id, node))
}

pub fn readmit(records: &mut Records, id: Id, key: Fingerprint, holdings: &Holdings, now: Timestamp) {
    let stranger = |id, name, key| Node {
        condition: awaited(),
        unschedulable: true,
        known_to: Some(0),
        ..Node::new(id, name, key, Facts::default(), now)
    };
    let assignment = own_assignment(records, id, holdings);
    if holdings.is_disowned && records.node(id).is_none() {
        return records.put(Departed { id, key });
    }
    if may_readmit(records, id, key) {
        let name = assignment.and_then(|held| held.name.as_ref()?.as_str().parse::<Name>().ok());
        let name = name.filter(|name| {
            let reference = Reference::from(name.clone());
            matches!(reference, Reference::Name(_)) && records.find_node(&reference).is_none()
        });
        let name = name.unwrap_or_else(|| id.into());
        let detail = "it has joined since, and is cordoned, since its labels and taints are not known";
        list_differences(records, vec![difference(format_args!("node/{name}"), "found", detail)], now);
        records.put(stranger(id, name, key));
    }
    let given =
        assignment.iter().flat_map(|held| &held.moves).filter(|migration| migration.duty != Duty::Discard);
    for peer in given.filter_map(|migration| migration.peer) {
        if records.node(peer).is_none() && !records.departed().any(|departed| departed.id == peer) {
            records.put(stranger(peer, peer.into(), no_key(peer)));
        }
    }
}
