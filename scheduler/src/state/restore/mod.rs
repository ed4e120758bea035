//! A restore: the backup's records meet what the nodes hold.
//!
//! ```text
//! begin ─▶ nodes say what they hold ─▶ settle ─▶ close
//!          nothing is assigned         ▲   │     when no node is awaited
//!                                      └───┘ again, for each node that comes late
//! ```
//!
//! An assignment is the scheduler's word as of its revision. So [`claims`] finds the latest word on each VM and volume,
//! [`rebuild`] writes that as records, and [`mend`] makes those fit together.

mod claims;
mod differences;
mod mend;
mod rebuild;

use std::collections::{BTreeMap, BTreeSet};

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, Difference, ErrorCode, Holdings};
use hostler_model::assigned::{Assignment, Duty, Epoch, Verb};
use hostler_model::node::Facts;
use hostler_model::resource::Kind;
use hostler_model::value::{Effect, Id, Name, Reference};
use serde::{Deserialize, Serialize};

use super::{Cluster, Condition, Context, Departed, EventEntry, Key, Node, Request, Resource, Timestamp};
use claims::NodeReports;
use differences::difference;
use rebuild::Draft;

/// Each restore skips to a multiple of this, and so past every revision and epoch that no node has told of.
const INCARNATION: u64 = 1 << 40;
const LISTED: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub taken_at: Timestamp,
    pub restored_at: Timestamp,
    /// That of the backup.
    pub revision: u64,
    pub is_settled: bool,
    /// Once no node is awaited: an epoch above all that were given out before.
    pub floor: Option<Epoch>,
    /// Volumes on shares that no node has listed. Their records are the backup's word, however they have been edited.
    pub unconfirmed: BTreeSet<Id>,
    pub differences: Vec<Difference>,
    pub unlisted: usize,
}

fn awaited() -> Condition {
    Condition::NotReady("the restore has not settled with it yet".to_owned())
}

/// Stands for the key of a node that is known only from another's word.
fn no_key(node: Id) -> Fingerprint {
    Fingerprint::of(node.0.as_bytes())
}

impl Cluster {
    pub fn restore(&self) -> Option<&Restore> {
        self.restore.as_deref()
    }

    pub fn is_restoring(&self) -> bool {
        self.restore().is_some_and(|restore| !restore.is_settled)
    }

    pub fn has_departed(&self, node: Id, key: Fingerprint) -> bool {
        [key, no_key(node)].iter().any(|key| self.departed.contains_key(&key.to_string()))
    }

    /// Whether a certificate of the cluster's is that of a node which joined after the backup.
    pub fn may_readmit(&self, node: Id, key: Fingerprint) -> bool {
        self.restore.is_some()
            && self.node(node).is_none_or(|known| known.key == no_key(node))
            && !self.has_departed(node, key)
    }

    /// Whether a request has been waiting since before the restore. It may have been deleted, or placed on a node that has
    /// not been heard.
    pub(super) fn is_held_back(&self, request: &Request) -> bool {
        request.waiting.is_some() && request.arrival / INCARNATION < self.revision / INCARNATION
    }

    /// For a request that has been applied again.
    pub(super) fn stop_holding_back(&mut self, id: &Name) {
        let is_closed = self.restore().is_some_and(|restore| restore.floor.is_some());
        if let Some(request) = self.request(id).filter(|request| is_closed && self.is_held_back(request)) {
            self.put(Request { arrival: self.next_arrival(), ..request.clone() });
        }
    }

    /// What a node says when it is heard at last would undo any change to what it holds.
    pub(super) fn check_heard(&self, mark: usize) -> Result<(), ApiError> {
        if self.restore().is_none_or(|restore| restore.floor.is_some()) {
            return Ok(());
        }
        let mut changed = self.journal.iter().skip(mark).filter_map(|(_, old)| old.as_ref()?.resource());
        let Some((held, node)) =
            changed.find_map(|old| Some((old, self.node(old.node?).filter(|node| node.is_awaited())?)))
        else {
            return Ok(());
        };
        let why = format!(
            "{held} is on {}, which has not been heard since the restore; wait for that node, or remove it",
            node.name
        );
        Err(ApiError::new(ErrorCode::Refused, why))
    }

    /// Takes out of a backup's records whatever would act on the cluster as it was.
    pub fn begin_restore(&mut self, taken_at: Timestamp, now: Timestamp) {
        let (revision, mut differences) = (self.revision, Vec::new());
        let unconfirmed = self.restore().map(|earlier| earlier.unconfirmed.clone()).unwrap_or_default();
        for mut node in self.nodes().cloned().collect::<Vec<_>>() {
            let mut tell = |detail: String| {
                differences.push(difference(format_args!("node/{}", node.name), "changed", detail))
            };
            if node.drain.take().is_some() {
                tell("its drain is not taken up again; it stays cordoned".to_owned());
            }
            for taint in node.taints.iter_mut().filter(|taint| taint.effect == Effect::NoExecute) {
                tell(format!("its taint {taint} is NoSchedule now, since it may have been removed"));
                taint.effect = Effect::NoSchedule;
            }
            // Its disk may have moved to another host since.
            self.put(Node {
                condition: awaited(),
                known_to: node.known_to.or(Some(revision)),
                host: None,
                ..node
            });
        }
        for user in self.users().cloned().collect::<Vec<_>>() {
            let detail = format!(
                "this {} may have been revoked since; if not, run `hostler user confirm {}`",
                user.role.as_str(),
                user.name
            );
            differences.push(difference(format_args!("user/{}", user.name), "suspended", detail));
            self.put(super::User { is_suspended: true, ..user });
        }
        for id in self.tokens.keys().cloned().collect::<Vec<_>>() {
            differences.push(difference(
                format_args!("token/{id}"),
                "gone",
                "it may have been used or revoked",
            ));
            self.write(Key::Token(id), None);
        }
        self.moves
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.write(Key::Move(id), None));
        let is_reverting = |own: &Resource| own.task().is_some_and(|task| task.verb == Verb::Revert);
        let busy = self.resources.values().filter(|own| own.in_flight.is_some() || is_reverting(own));
        for mut resource in busy.map(|own| Resource::clone(own)).collect::<Vec<_>>() {
            if is_reverting(&resource) {
                let detail = "its revert to a snapshot goes on only if its node is still at it";
                differences.push(difference(format_args!("volume/{}", resource.name), "changed", detail));
                resource.snapshots.iter_mut().for_each(|snapshots| snapshots.task = None);
            }
            self.put(Resource { in_flight: None, ..resource });
        }
        self.put(Restore {
            taken_at,
            restored_at: now,
            revision,
            is_settled: false,
            floor: None,
            unconfirmed,
            differences: Vec::new(),
            unlisted: 0,
        });
        self.tell(differences, now);
        self.revision += 1;
    }

    fn tell(&mut self, differences: Vec<Difference>, now: Timestamp) {
        let Some(mut restore) = self.restore().cloned() else { return };
        let mut objects = BTreeMap::<_, Vec<_>>::new();
        differences
            .iter()
            .for_each(|one| objects.entry(one.change.as_str()).or_default().push(one.object.clone()));
        let entries =
            objects.into_iter().map(|(change, objects)| EventEntry::new(change, objects, "since the backup"));
        self.note(now, "restore", entries.collect());
        restore.differences.extend(differences);
        restore.unlisted += restore.differences.len().saturating_sub(LISTED);
        restore.differences.truncate(LISTED);
        self.put(restore);
    }

    fn own_assignment<'a>(&self, node: Id, holdings: &'a Holdings) -> Option<&'a Assignment> {
        holdings.assignment.as_ref().filter(|held| (held.cluster, held.node) == (self.settings.id, node))
    }

    pub(super) fn readmit(&mut self, id: Id, key: Fingerprint, holdings: &Holdings, now: Timestamp) {
        let stranger = |id, name, key| Node {
            condition: awaited(),
            unschedulable: true,
            known_to: Some(0),
            ..Node::new(id, name, key, Facts::default(), now)
        };
        let assignment = self.own_assignment(id, holdings);
        if holdings.is_disowned && self.node(id).is_none() {
            return self.put(Departed { id, key });
        }
        if self.may_readmit(id, key) {
            let name = assignment.and_then(|held| held.name.as_ref()?.as_str().parse::<Name>().ok());
            let name = name.filter(|name| {
                matches!(name.clone().into(), Reference::Name(_)) && !self.node_names.contains_key(name)
            });
            let name = name.unwrap_or_else(|| id.into());
            let detail = "it has joined since, and is cordoned, since its labels and taints are not known";
            self.tell(vec![difference(format_args!("node/{name}"), "found", detail)], now);
            self.put(stranger(id, name, key));
        }
        let given = assignment
            .iter()
            .flat_map(|held| &held.moves)
            .filter(|migration| migration.duty != Duty::Discard);
        for peer in given.filter_map(|migration| migration.peer) {
            if self.node(peer).is_none() && !self.departed.values().any(|departed| departed.id == peer) {
                self.put(stranger(peer, peer.into(), no_key(peer)));
            }
        }
    }

    pub(super) fn settle(&mut self, heard: &BTreeMap<Id, Holdings>, context: &mut Context<'_>) {
        let Some(mut restore) = self.restore().cloned() else { return };
        let nothing = Assignment::empty(self.settings.id, self.settings.id, 0);
        let by_node = heard.iter().filter_map(|(node, holdings)| {
            let assignment = self.own_assignment(*node, holdings).unwrap_or(&nothing);
            Some(claims::NodeReport {
                node: *node,
                known_to: self.node(*node)?.known_to?,
                assignment,
                holdings,
            })
        });
        let reports = NodeReports::new(by_node);
        // The bound keeps a node that lies from using up the numbers.
        let highest =
            reports.by_node.values().map(|own| own.assignment.revision.min(u64::MAX >> 8)).max().unwrap_or(0);
        if !restore.is_settled || highest / INCARNATION >= self.revision / INCARNATION {
            self.revision = (highest.max(self.revision) / INCARNATION + 1) * INCARNATION;
        }

        let forgetful = reports
            .by_node
            .values()
            .filter(|own| own.assignment.revision == 0 && self.on_node(own.node).next().is_some());
        let detail = "it has no stored assignment, so it is given what the backup has for it";
        let forgetful: Vec<_> = forgetful
            .filter_map(|own| self.node(own.node))
            .map(|node| difference(format_args!("node/{}", node.name), "doubted", detail))
            .collect();
        let verdicts = reports.verdicts(self, &restore);
        let mut draft = Draft::new(self, context);
        draft.rebuild(&reports, &verdicts);
        draft.mend();
        let (resources, mut doubts) = (draft.resources, draft.doubts);
        let before = self.resources.clone();
        // All the old ones go first, so that no name and no address is held twice on the way.
        let mut changed: Vec<_> = before
            .keys()
            .chain(resources.keys())
            .copied()
            .filter(|id| before.get(id) != resources.get(id))
            .collect();
        changed.sort();
        changed.dedup();
        changed.iter().for_each(|id| self.write(Key::Resource(*id), None));
        for resource in changed.iter().filter_map(|id| resources.get(id)) {
            if self.request(&resource.owner).is_none() {
                let (id, annotations, arrival) = (resource.owner.clone(), Default::default(), self.revision);
                self.put(Request { id, annotations, created_at: context.now, arrival, waiting: None });
            }
            self.write(Key::Resource(resource.id), Some(super::Record::Resource(resource.clone())));
        }
        changed.iter().filter_map(|id| before.get(id)).for_each(|old| self.drop_request_if_empty(&old.owner));

        for node in reports.by_node.keys().filter_map(|node| self.node(*node)).cloned().collect::<Vec<_>>() {
            self.put(Node { known_to: None, ..node });
        }
        verdicts.returned.iter().for_each(|migration| self.write(Key::Move(*migration), None));
        self.close_overtaken_moves();
        for ends in &reports.moves {
            if self.resume(ends) {
                let to = self.node(ends.to).map_or_else(|| ends.to.into(), |to| to.name.clone());
                doubts.insert(
                    ends.migration.subject(),
                    format!("it was handed over to {to}, which has no trace of it"),
                );
                self.edit(ends.migration.subject(), |subject| subject.is_doubted = subject.vm().is_some());
            }
        }
        verdicts.ousted.iter().for_each(|(node, vm)| self.oust(*node, vm, self.next_epochs().0));
        for id in &changed {
            if self.resource(*id).is_some_and(|now| self.is_subject(now) && self.is_split_from_group(now)) {
                self.summon_group(*id);
            }
        }
        for (id, winner) in &verdicts.winners {
            match winner {
                None => restore.unconfirmed.insert(*id),
                Some(claim) => claim.held.is_some() && restore.unconfirmed.remove(id),
            };
        }
        restore.unconfirmed.retain(|id| self.resource(*id).is_some());
        self.put(Restore { is_settled: true, floor: None, ..restore });
        self.tell([forgetful, self.differences(&before, &changed, &doubts)].concat(), context.now);
    }

    /// A claim on a share may be of an epoch that no node remembers. But while a node is awaited, it may be that node's.
    pub(super) fn close_restore(&mut self) {
        let open = self.restore().filter(|restore| restore.floor.is_none());
        let Some(restore) = open.filter(|_| !self.nodes().any(Node::is_awaited)).cloned() else { return };
        let floor = self.next_epochs().0;
        let resting = self.of_kind(Kind::Vm).filter(|vm| vm.node.is_some() && vm.in_flight.is_none());
        for vm in resting.map(|vm| vm.id).collect::<Vec<_>>() {
            self.edit(vm, |vm| vm.ownership.epoch = floor);
        }
        self.put(Restore { floor: Some(floor), ..restore });
    }
}
