//! Tells a node where its copies come from, and which of its snapshots other nodes may read.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use hostler_model::assigned::{Assignment, CopySource, Duty, Loan, Sender};
use hostler_model::value::Id;

use crate::kinds::CopyOrigin;
use crate::records::{Records, Resource};

fn source(records: &Records, node: Id, copy: &Resource) -> Option<CopySource> {
    Some(match copy.copy_origin()? {
        CopyOrigin::Waiting(why) => CopySource::Waiting(why.clone()),
        CopyOrigin::Failed(why) => CopySource::Failed(why.clone()),
        CopyOrigin::Snapshot { volume, tag, sender } => {
            let sender = records.node((*sender)?)?;
            let address = sender.facts.address.zip(sender.facts.migration_port).map(SocketAddr::from);
            let sender = if sender.id == node {
                None
            } else {
                Some(Sender { address: address?, key: sender.key.to_string() })
            };
            CopySource::Snapshot { volume: *volume, tag: *tag, sender }
        }
    })
}

pub(super) fn sources(records: &Records, assignment: &Assignment) -> BTreeMap<Id, CopySource> {
    let taken_over = assignment.moves.iter().filter(|migration| migration.duty == Duty::TakeOver);
    let volumes = assignment.volumes.iter().chain(taken_over.flat_map(|migration| &migration.volumes));
    let copies = records.all(volumes.filter(|volume| !volume.made).map(|volume| volume.id));
    copies.filter_map(|copy| Some((copy.id, source(records, assignment.node, copy)?))).collect()
}

pub(super) fn loans(records: &Records, node: Id) -> Vec<Loan> {
    let mut loans = Vec::new();
    for volume in records.all(records.lenders()).filter(|volume| volume.node == Some(node)) {
        for snapshot in volume.snapshots().into_iter().flat_map(|own| &own.all).filter(|own| own.is_taken) {
            let readers =
                snapshot.readers.iter().filter(|reader| **reader != node).filter_map(|id| records.node(*id));
            let readers: Vec<_> = readers.map(|reader| reader.key.to_string()).collect();
            loans.extend((!readers.is_empty()).then_some(Loan {
                volume: volume.id,
                tag: snapshot.tag,
                readers,
            }));
        }
    }
    loans
}
