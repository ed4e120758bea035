//! Finds destinations for what has to leave a node, by the same rules that placed it.

use std::collections::BTreeSet;

use hostler_api::wire::PlannedMove;
use hostler_model::assigned::{Goal, PORTABLE_CPU, Verb};
use hostler_model::problem::list;
use hostler_model::resource::{Firmware, Image};
use hostler_model::value::{ByteSize, Id};

use super::Cause;
use crate::placement::{self, Effort, Guest, Known, Origin, Pin, Processor, Rules, ShareNeed, Verdict, Work};
use crate::state::{Cluster, Node, Resource, Snapshots};

/// What moves as one, and where it can go.
pub(super) struct Route {
    pub subjects: Vec<Id>,
    pub to: Result<Id, String>,
    pub verdict: Verdict,
}

impl Cluster {
    /// Whether it moves in its own right: a VM, or a file volume that no placed VM uses.
    pub fn is_subject(&self, resource: &Resource) -> bool {
        resource.is_local()
            && !resource.deleting
            && (resource.vm().is_some() || self.users_of(resource.id).all(|vm| vm.node.is_none()))
    }

    /// The subjects that `same_host` binds it to, wherever they are, and itself.
    pub(super) fn group<'a>(&'a self, subject: &'a Resource) -> Vec<&'a Resource> {
        if !self.request(&subject.owner).is_some_and(|request| request.annotations.same_host) {
            return vec![subject];
        }
        self.owned_by(&subject.owner).filter(|owned| owned.node.is_some() && self.is_subject(owned)).collect()
    }

    /// Whether part of its group has left it behind.
    pub fn is_split_from_group(&self, subject: &Resource) -> bool {
        let is_away = |group_member: &&Resource| group_member.nodes().all(|node| Some(node) != subject.node);
        self.group(subject).iter().any(is_away)
    }

    /// Places all of them together, and leaves out one by one what does not fit.
    pub(super) fn route(&self, subjects: &[Id], origin: Origin<'_>, with_verdicts: bool) -> Vec<Route> {
        let mut subjects: Vec<_> = self.all(subjects.iter().copied()).collect();
        subjects
            .sort_by_cached_key(|subject| (std::cmp::Reverse(subject.kind()), subject.name.natural_order()));
        let (mut seen, mut works, mut groups, mut routes) =
            (BTreeSet::new(), Vec::new(), Vec::new(), Vec::new());
        for subject in subjects {
            if seen.contains(&subject.id) {
                continue;
            }
            let (mut movers, others): (Vec<_>, Vec<_>) =
                self.group(subject).into_iter().partition(|group_member| {
                    group_member.node == subject.node && group_member.in_flight.is_none()
                });
            movers.sort_by_cached_key(|mover| (mover.id != subject.id, mover.name.natural_order()));
            if let Some(why) = movers.iter().find_map(|mover| self.anchor(mover, origin.is_failover)) {
                seen.extend(movers.iter().map(|mover| mover.id));
                routes.push(Route {
                    subjects: movers.iter().map(|mover| mover.id).collect(),
                    to: Err(why),
                    verdict: Verdict::default(),
                });
                continue;
            }
            let Some(mut work) = movers
                .iter()
                .filter_map(|mover| self.moving_work(mover, origin))
                .reduce(Work::with_same_host)
            else {
                continue;
            };
            let home = others
                .iter()
                .find_map(|group_member| Some((*group_member, self.node(group_member.nodes().last()?)?)));
            work.demand.pins.extend(home.map(|(group_member, node)| Pin {
                resource: Known(group_member),
                node: node.id,
                node_name: &node.name,
            }));
            seen.extend(movers.iter().map(|mover| mover.id));
            groups.push(movers.iter().map(|mover| mover.id).collect::<Vec<_>>());
            works.push(work);
        }
        let mut effort = Effort::whole();
        while !works.is_empty() {
            // A bookmark is of other works.
            effort.bookmark = None;
            let mut placement = placement::place(self, &works, with_verdicts, &mut effort);
            placement.verdicts.resize(works.len(), Verdict::default());
            let failure = match placement.nodes {
                Ok(nodes) => {
                    let found = groups.into_iter().zip(nodes).zip(placement.verdicts);
                    let found =
                        found.map(|((subjects, node), verdict)| Route { subjects, to: Ok(node.id), verdict });
                    return found.chain(routes).collect();
                }
                Err(failure) => failure,
            };
            let verdict = placement.verdicts.swap_remove(failure.work);
            routes.push(Route { subjects: groups.remove(failure.work), to: Err(failure.why), verdict });
            works.remove(failure.work);
        }
        routes
    }

    /// What keeps it where it is, wherever there is room.
    fn anchor(&self, subject: &Resource, is_failover: bool) -> Option<String> {
        if let Some(vm) = self.users_of(subject.id).next() {
            return Some(format!(
                "{vm} lists {subject}, and is waiting for a place beside it; take it out of that VM first"
            ));
        }
        let is_live = subject.goal() == Some(Goal::Run);
        self.members(subject).find_map(|volume| match volume.snapshots.as_deref()? {
            Snapshots { task: Some(task), .. } if !is_failover || task.verb == Verb::Revert => Some(format!("{volume} is busy with a snapshot")),
            Snapshots { all, .. } if is_live && volume.is_local() => Some(format!(
                "a live copy of {volume} would lose its snapshots ({}); delete those, or stop the VM, which then moves with them",
                list(all.iter().map(|snapshot| &snapshot.name))
            )),
            _ => None,
        })
    }

    /// As [`Self::route`], but what has just failed to reach a node tries the others first.
    pub(super) fn reroute(&self, subjects: &[Id], from: &Node, is_failover: bool) -> Vec<Route> {
        let origin = Origin { from: Known(from), to: None, shuns: None, is_failover };
        let shuns =
            self.all(subjects.iter().copied()).find_map(|subject| subject.last_move_failure.as_ref()?.tried);
        let elsewhere = shuns.map(|_| self.route(subjects, Origin { shuns, ..origin }, false));
        elsewhere
            .filter(|routes| routes.iter().all(|route| route.to.is_ok()))
            .unwrap_or_else(|| self.route(subjects, origin, false))
    }

    fn moving_work<'a>(&'a self, subject: &'a Resource, origin: Origin<'a>) -> Option<Work<'a>> {
        let mut work = Work::new(subject);
        let request = &self.request(&subject.owner)?.annotations;
        let rules = Rules { request, own: subject.vm().map(|vm| &vm.annotations) };
        work.members.extend(self.members(subject));
        let demand = &mut work.demand;
        (demand.is_new, demand.origin) = (true, Some(origin));
        demand.rules.push(rules);
        if let Some(vm) = subject.vm() {
            work.rejudged.push(subject.id);
            demand.guests.push(Guest { labels: &subject.labels, rules });
            demand.ports.extend(vm.ports.iter().map(|port| port.on_host()));
            demand.arches.push(vm.arch);
            demand.needs_uefi = vm.firmware == Firmware::Uefi;
            demand.processors.push(Processor {
                model: vm.cpu_model.as_deref().unwrap_or(PORTABLE_CPU),
                machine: subject.hardware.as_ref().and_then(|hardware| hardware.machine.as_deref()),
                is_live: !origin.is_failover && subject.goal() == Some(Goal::Run),
            });
        }
        for member in &work.members {
            demand.needs = demand.needs + self.room_for(member);
            demand.links.extend(member.nic().and_then(|nic| self.link(self.resource(nic.network)?)));
            let Some(volume) = member.volume() else { continue };
            let share = volume.share.and_then(|share| self.resource(share));
            // In a plan, no node can have seen a share that is new.
            demand
                .shares
                .extend(share.map(|share| ShareNeed { share: Known(share), is_assumed: !share.made }));
            if let (Some(Image::Named(image)), true) =
                (&volume.image, origin.is_failover && !member.made && self.rehearsal.is_none())
            {
                demand.images.push(image);
            }
        }
        Some(work)
    }

    pub(super) fn planned_moves(&self, routes: &[Route]) -> Vec<PlannedMove> {
        let name = |node: Id| self.node(node).map_or_else(|| node.into(), |node| node.name.clone());
        let planned = |route: &Route, subject: &Resource| {
            Some(PlannedMove {
                kind: subject.kind(),
                id: subject.id,
                name: subject.name.clone(),
                from: name(subject.node?),
                to: route.to.as_ref().ok().map(|to| name(*to)),
                reason: route.to.as_ref().err().cloned().unwrap_or_default(),
            })
        };
        routes
            .iter()
            .flat_map(|route| self.all(route.subjects.clone()).filter_map(|subject| planned(route, subject)))
            .collect()
    }

    /// Begins the moves of a route that has a destination, and notes the reason on one that has none.
    pub(super) fn take(&mut self, route: &Route, cause: Cause, bandwidth: Option<ByteSize>) {
        for subject in &route.subjects {
            match &route.to {
                Ok(to) => self.begin(*subject, *to, cause, bandwidth),
                Err(why) => self.note_move_failure(*subject, why.clone(), None),
            }
        }
    }
}
