//! Checks between the resources of a file, and gives each reference its canonical form.
//!
//! A reference to something outside the file is no fault here, since another request may hold it. The
//! scheduler repeats these checks against the whole cluster.

use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::hash::Hash;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::read::Draft;
use super::{Resource, StatedNode};
use crate::fields::Origin;
use crate::kinds::{Kind, Location, PortForward, Spec, StatedSpec, Type, Use, Volume};
use crate::limits;
use crate::problem::{Position, Problem};
use crate::value::{Id, Name, Reference};

/// A reference that the file does not satisfy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outside {
    /// `None` for a VM's dependency, which may be a volume or a NIC.
    pub kind: Option<Kind>,
    pub target: Reference,
    pub at: Position,
}

pub(super) fn file(drafts: &mut [Draft], problems: &mut Vec<Problem>) -> Vec<Outside> {
    let mut ids = HashSet::new();
    let mut outside = Vec::new();
    let mut earlier = HashSet::new();
    let last = drafts.len().saturating_sub(1);
    for (number, draft) in drafts.iter_mut().enumerate() {
        if !ids.insert(draft.request.id.clone()) {
            let message = format!(
                "two requests in this file have the id \"{}\"; give each its own `id`",
                draft.request.id
            );
            problems.push(Problem::at(draft.at, message));
        }
        let mut checker = Checker { problems, outside: Vec::new(), index: Index::default() };
        checker.request(&mut draft.request.resources, &mut draft.origins);
        checker.nodes(&draft.request.nodes, &draft.node_origins);
        outside.extend(checker.outside.into_iter().filter(|used| !earlier.contains(&used.target)));
        for resource in draft.request.resources.iter().take_while(|_| number < last) {
            earlier.extend([resource.reference(), Reference::Name(resource.title())]);
        }
    }
    let mut seen = HashSet::new();
    outside.retain(|used| seen.insert((used.kind, used.target.clone())));
    outside
}

#[derive(Default)]
struct Index {
    ids: HashMap<Id, usize>,
    names: HashMap<(Kind, Name), usize>,
}

impl Index {
    fn find(&self, kind: Kind, reference: &Reference) -> Option<usize> {
        match reference {
            Reference::Id(id) => self.ids.get(id),
            Reference::Name(name) => self.names.get(&(kind, name.clone())),
        }
        .copied()
    }
}

/// Gives `key` to `holder`, or returns who has it already.
fn claim<K: Eq + Hash>(claims: &mut HashMap<K, usize>, key: K, holder: usize) -> Option<usize> {
    match claims.entry(key) {
        Entry::Occupied(taken) => Some(*taken.get()),
        Entry::Vacant(free) => {
            free.insert(holder);
            None
        }
    }
}

struct Checker<'a> {
    problems: &'a mut Vec<Problem>,
    outside: Vec<Outside>,
    index: Index,
}

impl Checker<'_> {
    fn fail(&mut self, origin: &Origin, field: &str, message: impl std::fmt::Display) {
        self.problems.push(Problem::at(origin.position_of(field), message));
    }

    fn request(&mut self, resources: &mut [Resource], origins: &mut [Origin]) {
        let known = self.problems.len();
        self.identities(resources, origins);
        // With two resources under one name, whatever else was said would mislead.
        if self.problems.len() > known {
            return;
        }
        for current in 0..resources.len() {
            self.sort_attachments(resources, current, &mut origins[current]);
            resources[current].spec = self.references(resources, current, &origins[current]);
        }
        self.attachments(resources, origins);
        self.networks(resources, origins);
        self.ports(resources, origins);
    }

    fn identities(&mut self, resources: &[Resource], origins: &[Origin]) {
        for (current, (resource, origin)) in resources.iter().zip(origins).enumerate() {
            let line = |other: usize| origins[other].position_of("").line;
            if let Some(id) = resource.id
                && let Some(other) = claim(&mut self.index.ids, id, current)
            {
                self.fail(
                    origin,
                    "id",
                    format!("the id {id} is also on line {}; give each resource its own", line(other)),
                );
            } else if let Some(other) =
                claim(&mut self.index.names, (resource.kind(), resource.title()), current)
            {
                let kind = resource.kind();
                let name = resource.title();
                let line = line(other);
                self.fail(origin, "name", format!("{kind} \"{name}\" is also on line {line}; rename one"));
            }
        }
    }

    fn nodes(&mut self, nodes: &[StatedNode], origins: &[Origin]) {
        let mut claims = HashMap::new();
        for (current, (node, origin)) in nodes.iter().zip(origins).enumerate() {
            let mut titles = node.name.iter().cloned().chain(node.id.map(Name::from));
            if let Some(other) = titles.find_map(|title| claim(&mut claims, title, current)) {
                let line = origins[other].position_of("").line;
                self.fail(
                    origin,
                    "name",
                    format!("node \"{}\" is also on line {line}; keep one", node.title()),
                );
            }
        }
    }

    /// Moves a VM's dependencies into `volumes` and `nics`. If one is unknown they all stay, to keep their order.
    fn sort_attachments(&mut self, resources: &mut [Resource], current: usize, origin: &mut Origin) {
        let attachments = std::mem::take(&mut resources[current].attachments);
        let mut kinds = Vec::new();
        for (index, id) in attachments.iter().enumerate() {
            let field = format!("dependencies.{index}");
            let at = origin.position_of(&field);
            match self.index.ids.get(id).map(|found| &resources[*found]) {
                Some(target) if matches!(target.kind(), Kind::Volume | Kind::Nic) => {
                    kinds.push((target.kind(), at))
                }
                Some(target) => {
                    let (kind, name) = (target.kind(), target.title());
                    self.fail(
                        origin,
                        &field,
                        format!("a VM cannot attach {kind} \"{name}\"; depend on a volume or a NIC"),
                    );
                }
                None => self.outside.push(Outside { kind: None, target: Reference::Id(*id), at }),
            }
        }
        let resource = &mut resources[current];
        let Some(Spec::Vm(vm)) = &mut resource.spec else { return };
        if kinds.len() < attachments.len() {
            resource.attachments = attachments;
            return;
        }
        for (id, (kind, at)) in attachments.into_iter().zip(kinds) {
            let (list, field) =
                if kind == Kind::Volume { (&mut vm.volumes, "volumes") } else { (&mut vm.nics, "nics") };
            origin.note(format!("{field}.{}", list.len()), at);
            list.push(Reference::Id(id));
        }
        for (field, length, limit) in
            [("volumes", vm.volumes.len(), limits::VM_VOLUMES), ("nics", vm.nics.len(), limits::VM_NICS)]
        {
            if length > limit {
                self.fail(
                    origin,
                    &format!("{field}.{limit}"),
                    format!("this is past the limit of {limit} `{field}`; use fewer"),
                );
            }
        }
    }

    fn references(&mut self, resources: &[Resource], current: usize, origin: &Origin) -> Option<StatedSpec> {
        let spec = resources[current].spec.as_ref()?;
        let Ok(mut spec) = spec.as_ref().resolve(
            |used| Ok::<_, Infallible>(self.reference(resources, &used, origin)),
            |share| Ok(share.clone()),
        );
        if let Spec::Volume(Volume { location: Location::Share(Some(share)), .. }) = &mut spec {
            let used = Use { target: &*share, kind: Kind::Share, field: "share".to_owned() };
            *share = self.reference(resources, &used, origin);
        }
        Some(spec)
    }

    /// Checks one reference, and returns its canonical form.
    fn reference(&mut self, resources: &[Resource], used: &Use<'_, Reference>, origin: &Origin) -> Reference {
        let Some(target) = self.index.find(used.kind, used.target).map(|found| &resources[found]) else {
            let at = origin.position_of(&used.field);
            self.outside.push(Outside { kind: Some(used.kind), target: used.target.clone(), at });
            return used.target.clone();
        };
        let (kind, name) = (target.kind(), target.title());
        if kind != used.kind {
            let message = format!("this id is that of {kind} \"{name}\"; name a {} here", used.kind);
            self.fail(origin, &used.field, message);
        } else if target.spec.is_none() {
            let message = format!("{kind} \"{name}\" is being deleted; stop using it here, or keep it");
            self.fail(origin, &used.field, message);
        }
        target.reference()
    }

    fn attachments(&mut self, resources: &[Resource], origins: &[Origin]) {
        let mut users = HashMap::new();
        for (current, (resource, origin)) in resources.iter().zip(origins).enumerate() {
            let Some(Spec::Vm(vm)) = &resource.spec else { continue };
            let unsorted: Vec<_> = resource.attachments.iter().copied().map(Reference::Id).collect();
            for (field, kind, targets) in [
                ("volumes", Kind::Volume, &vm.volumes),
                ("nics", Kind::Nic, &vm.nics),
                ("dependencies", Kind::Volume, &unsorted),
            ] {
                for (index, target) in targets.iter().enumerate() {
                    // An id needs no kind to tell it from another.
                    let key = (matches!(target, Reference::Name(_)).then_some(kind), target.clone());
                    let Some(other) = claim(&mut users, key, current) else { continue };
                    let what = match self.index.find(kind, target).map(|found| &resources[found]) {
                        Some(found) => format!("{} \"{}\"", found.kind(), found.title()),
                        None => format!("\"{target}\""),
                    };
                    let message = if other == current {
                        format!("{what} is attached twice; keep one")
                    } else {
                        format!(
                            "{what} is already attached to vm \"{}\"; give each VM its own",
                            resources[other].title()
                        )
                    };
                    self.fail(origin, &format!("{field}.{index}"), message);
                }
            }
        }
    }

    fn ports(&mut self, resources: &[Resource], origins: &[Origin]) {
        for (resource, origin) in resources.iter().zip(origins) {
            let Some(Spec::Vm(vm)) = &resource.spec else { continue };
            let spec = |kind, target| resources[self.index.find(kind, target)?].spec.as_ref();
            let may_be_nat = |nic| match spec(Kind::Nic, nic) {
                Some(Spec::Nic(nic)) => {
                    spec(Kind::Network, &nic.network).is_none_or(|found| found.as_ref().r#type() == Type::Nat)
                }
                _ => true,
            };
            if !vm.ports.is_empty() && resource.attachments.is_empty() && !vm.nics.iter().any(may_be_nat) {
                self.fail(origin, "ports", PortForward::NEEDS_NAT);
            }
        }
    }

    fn networks(&mut self, resources: &[Resource], origins: &[Origin]) {
        let mut segments = HashMap::new();
        let mut addresses = HashMap::new();
        let mut macs = HashMap::new();
        for (current, (resource, origin)) in resources.iter().zip(origins).enumerate() {
            let name = |other: usize| resources[other].title();
            match &resource.spec {
                Some(Spec::Network(network)) if network.segment.is_exclusive() => {
                    if let Some(other) = claim(&mut segments, &network.segment, current) {
                        let message = format!(
                            "{} is taken by network \"{}\"; choose another",
                            network.segment,
                            name(other)
                        );
                        self.fail(origin, "parameters", message);
                    }
                }
                Some(Spec::Nic(nic)) => {
                    let network = self.index.find(Kind::Network, &nic.network).map(|found| &resources[found]);
                    for (index, address) in nic.ip_addresses.iter().enumerate() {
                        let field = format!("ip_addresses.{index}");
                        if let Some(network @ Resource { spec: Some(Spec::Network(spec)), .. }) = network
                            && let Err(invalid) = spec.admits(*address, &network.title())
                        {
                            self.fail(origin, &field, invalid);
                        } else if let Some(other) = claim(&mut addresses, (&nic.network, address), current) {
                            let remedy = "choose another, or leave it out to have one allocated";
                            self.fail(
                                origin,
                                &field,
                                format!("{address} is taken by nic \"{}\"; {remedy}", name(other)),
                            );
                        }
                    }
                    if let Some(mac) = nic.hw_addr
                        && let Some(other) = claim(&mut macs, mac, current)
                    {
                        self.fail(
                            origin,
                            "hw_addr",
                            format!("{mac} is taken by nic \"{}\"; choose another", name(other)),
                        );
                    }
                }
                _ => {}
            }
        }
    }
}
