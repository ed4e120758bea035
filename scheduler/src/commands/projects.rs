//! Holds a project to its quota and to its grants.
//!
//! Both bind only what a command adds. So a project that an admin has left with more than it may have keeps that, and
//! can still be worked in.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hostler_model::kinds::project::{Grants, Measure};
use hostler_model::kinds::{Image, Kind, Objection, Project, Segment, SpecRef, Subnet};
use hostler_model::placement::{Annotations, Toleration};
use hostler_model::problem::list;
use hostler_model::value::{MacAddr, Name, ProjectName, Reference};

use super::addresses::could_be_picked;
use crate::records::{Charge, Records, RequestId, Resource};

/// Why a project cannot change a resource that it can see.
pub fn only_granted(resource: &Resource) -> String {
    format!("{resource} belongs to the project `default`, and this project may only use it")
}

/// Refuses a command that has taken a project past its quota. `before` is what the project had been charged.
pub fn check_quota(records: &Records, project: &ProjectName, before: Charge) -> Result<(), String> {
    let after = records.charged(project);
    let limits = records.project(project).quota.0.iter();
    let exceeded: Vec<_> =
        limits.filter(|(measure, limit)| after.of(**measure) > before.of(**measure).max(**limit)).collect();
    if exceeded.is_empty() {
        return Ok(());
    }
    let line = |(measure, limit): &(&Measure, &u64)| {
        let used = before.of(**measure);
        let [used, asked, limit] =
            [used, after.of(**measure) - used, **limit].map(|amount| measure.show(amount));
        format!("{measure}: used {used}, asked {asked}, limit {limit}")
    };
    let lacks_disk = exceeded.iter().any(|(measure, _)| **measure == Measure::Disk);
    let remedy = match lacks_disk {
        true => "delete volumes or snapshots, run `hostler trash empty`, or have an admin raise it",
        false => "delete something, or have an admin raise it",
    };
    let lines = Vec::from_iter(exceeded.iter().map(line)).join("; ");
    Err(format!("this would exceed the quota of project \"{project}\" ({lines}); {remedy}"))
}

/// Something that a project needs a grant for. Networks, shares and repositories are not among these, since a project
/// cannot even name one that it has not been granted.
#[derive(PartialEq)]
enum Privilege<'a> {
    Vlan(u16),
    NatSubnet(&'a Subnet),
    HostPort(u16),
    /// One for each device of the class, with its number.
    Device(&'a str, u32),
    Toleration(&'a Toleration),
    /// It is above that of other projects' VMs.
    Priority(i32),
    NoFilter,
    /// On a network that others use too, an address that the scheduler would not give out may be a router's or a host's.
    ForeignAddress(IpAddr),
    ForeignMac(MacAddr),
}

fn of_annotations(annotations: &Annotations) -> impl Iterator<Item = Privilege<'_>> {
    let priority = annotations.priority.filter(|priority| *priority > 0).map(Privilege::Priority);
    annotations.tolerations.iter().map(Privilege::Toleration).chain(priority)
}

fn privileges<'a>(records: &'a Records, resource: &'a Resource) -> Vec<Privilege<'a>> {
    match resource.spec() {
        SpecRef::Vm(vm) => {
            let ports = vm.ports.iter().map(|port| Privilege::HostPort(port.host));
            let devices = vm
                .hardware
                .devices
                .iter()
                .flat_map(|(class, count)| (0..*count).map(|number| Privilege::Device(class, number)));
            ports.chain(devices).chain(of_annotations(&vm.annotations)).collect()
        }
        SpecRef::Network(network) => match network.segment {
            Segment::Vlan(id) => vec![Privilege::Vlan(id)],
            Segment::Nat => network.subnets.iter().map(Privilege::NatSubnet).collect(),
            Segment::Flat(_) | Segment::Vxlan(_) => Vec::new(),
        },
        SpecRef::Nic(nic) => {
            let mut all = Vec::from_iter((!nic.anti_spoofing).then_some(Privilege::NoFilter));
            let shared =
                records.resource(nic.network).filter(|network| network.project() != resource.project());
            if let Some(network) = shared.and_then(Resource::network) {
                let is_given_out = |address: &IpAddr| {
                    network
                        .subnet_of(*address)
                        .is_some_and(|own| own.pool().contains(*address) && !own.reserves(*address))
                };
                all.extend(
                    nic.ip_addresses
                        .iter()
                        .filter(|own| !is_given_out(own))
                        .copied()
                        .map(Privilege::ForeignAddress),
                );
                // A NIC that states no address keeps the one that it has had on another network.
                let mac = nic.hw_addr.or(resource.lease().map(|lease| lease.mac));
                all.extend(mac.filter(|mac| !could_be_picked(*mac)).map(Privilege::ForeignMac));
            }
            all
        }
        SpecRef::Volume(_)
        | SpecRef::Share(_)
        | SpecRef::Repository(_)
        | SpecRef::BackupPolicy(_)
        | SpecRef::Firewall(_)
        | SpecRef::Project(_) => Vec::new(),
    }
}

impl Privilege<'_> {
    fn check(&self, project: &ProjectName, grants: &Grants) -> Result<(), Objection> {
        let (is_granted, field, what, key) = match *self {
            Self::Vlan(id) => (grants.vlans.contains(id), "parameters", format!("use VLAN {id}"), "vlans"),
            Self::NatSubnet(Subnet { cidr, .. }) => {
                let is_inside = grants.nat_ranges().iter().any(|range| range.contains(cidr));
                (is_inside, "subnets", format!("have a NAT network in {cidr}"), "nat_subnets")
            }
            Self::HostPort(port) => {
                let is_listed = grants.host_ports.iter().any(|range| range.contains(port));
                (is_listed, "ports", format!("forward host port {port}"), "host_ports")
            }
            Self::Device(class, _) => (
                grants.devices.contains(class),
                "devices",
                format!("use devices of the class {class}"),
                "devices",
            ),
            Self::Toleration(toleration) => {
                let key = &toleration.key;
                let what = if key.is_empty() {
                    "tolerate every taint".to_owned()
                } else {
                    format!("tolerate the taint {key}")
                };
                (grants.allows(toleration), "annotations", what, "tolerations")
            }
            Self::Priority(_) => {
                (grants.allow_priority, "annotations", "have a priority above 0".to_owned(), "allow_priority")
            }
            Self::NoFilter => (
                grants.allow_spoofing,
                "anti_spoofing",
                "turn off anti_spoofing".to_owned(),
                "allow_spoofing",
            ),
            Self::ForeignAddress(address) => {
                let what = format!("take {address}, which this shared network does not give out");
                (grants.allow_spoofing, "ip_addresses", what, "allow_spoofing")
            }
            Self::ForeignMac(mac) => {
                let what = format!("take the MAC address {mac} on a shared network");
                (grants.allow_spoofing, "hw_addr", what, "allow_spoofing")
            }
        };
        if is_granted || project.is_default() {
            return Ok(());
        }
        Err((
            field,
            format!("project \"{project}\" may not {what}; leave that out, or have an admin set its `{key}`"),
        ))
    }
}

/// Refuses what a resource has come to use, unless its project may.
pub fn check_grants(records: &Records, old: Option<&Resource>, new: &Resource) -> Result<(), Objection> {
    let project = new.project();
    if project.is_default() {
        return Ok(());
    }
    if let Some((policy, _)) =
        new.policy().filter(|(policy, _)| policy.all_projects || policy.cluster_password.is_some())
    {
        let field = if policy.all_projects { "all_projects" } else { "cluster_password" };
        return Err((field, format!("only a policy of the project `default` can have `{field}`; remove it")));
    }
    if let Some(Image::Backup(image)) = new.volume().and_then(|volume| volume.image.as_ref()) {
        let repository = records.need(project, Kind::Repository, &image.repository.clone().into());
        repository.map_err(|missing| ("image", missing.detail))?;
    }
    // An address that was its own on another network is nothing to go by.
    let old = old.filter(|old| old.nic().map(|nic| nic.network) == new.nic().map(|nic| nic.network));
    let had = old.map(|old| privileges(records, old)).unwrap_or_default();
    let grants = &records.project(project).grants;
    privileges(records, new)
        .iter()
        .filter(|own| !had.contains(own))
        .try_for_each(|own| own.check(project, grants))
}

/// The same for the annotations of a request. Those that it has had count too if it `is_growing`, since they would place
/// what it gains.
pub fn check_annotations(
    records: &Records,
    id: &RequestId,
    new: &Annotations,
    is_growing: bool,
) -> Result<(), String> {
    let old = records.request(id).filter(|_| !is_growing);
    let had: Vec<_> = old.into_iter().flat_map(|old| of_annotations(&old.annotations)).collect();
    let grants = &records.project(&id.project).grants;
    let mut added = of_annotations(new).filter(|own| !had.contains(own));
    added.try_for_each(|own| own.check(&id.project, grants)).map_err(|(_, why)| why)
}

/// Whatever were left of a project would belong to the next one with its name.
pub fn check_project_is_empty(records: &Records, resource: &Resource) -> Result<(), String> {
    let project = ProjectName::of(&resource.name);
    if resource.kind() != Kind::Project || project.is_default() {
        return Ok(());
    }
    let requests = records.requests().filter(|request| request.id.project == project);
    let requests: BTreeSet<_> = requests.map(|request| format!("request \"{}\"", request.id)).collect();
    let trash = records
        .trash_in(&project)
        .filter(|own| !own.is_erasing)
        .map(|own| format!("{} in the trash", own.volume));
    let users = records.users().filter(|user| user.project.as_ref() == Some(&project));
    let left =
        list(requests.into_iter().chain(trash).chain(users.map(|user| format!("user \"{}\"", user.name))));
    if left.is_empty() {
        Ok(())
    } else {
        Err(format!("{resource} still has {left}; delete or revoke those first"))
    }
}

/// Warns of each name in a project's grants that nothing has, since that is probably misspelt.
pub fn unknown_grants(records: &Records, resource: &Resource) -> Vec<String> {
    let SpecRef::Project(Project { grants, .. }) = resource.spec() else { return Vec::new() };
    let lists = [
        (Kind::Network, &grants.networks),
        (Kind::Share, &grants.shares),
        (Kind::Repository, &grants.repositories),
    ];
    let named = lists.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name)));
    named
        .filter(|(kind, name)| {
            records.find(ProjectName::DEFAULT, *kind, &Reference::Name(Name::clone(name))).is_none()
        })
        .map(|(kind, name)| {
            format!("{resource} lists the {kind} \"{name}\", and there is none of that name yet")
        })
        .collect()
}
