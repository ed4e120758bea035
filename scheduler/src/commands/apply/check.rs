//! What must hold between a request's resources and the rest of the cluster, once all of them are written.

use std::collections::BTreeSet;

use foldhash::HashSet;
use hostler_api::wire::ErrorCode;
use hostler_model::assigned::Goal;
use hostler_model::cpu;
use hostler_model::kinds::{Kind, PortForward, Segment, Type};
use hostler_model::problem::nearest;

use super::disk_edit::check_rename;
use super::{Application, Result};
use crate::commands::firewalls::{check_enforceable, check_size};
use crate::commands::projects::{check_annotations, check_grants, unknown_grants};
use crate::records::Resource;

impl Application<'_> {
    /// What has to hold of the request before anything in it is looked up.
    pub(super) fn check_project(&self) -> Result<()> {
        let request = self.request;
        let of_cluster = request.resources.iter().position(|stated| stated.kind().is_of_cluster());
        let first = of_cluster.or((!request.nodes.is_empty()).then_some(request.resources.len()));
        if let Some(position) = first.filter(|_| !self.id.project.is_default()) {
            let message = "this belongs to the cluster, and to no project; state it in a request of its own";
            return Err(self.invalid(position, "type", message));
        }
        self.check_annotations(false)
    }

    fn check_annotations(&self, is_growing: bool) -> Result<()> {
        let checked = check_annotations(self.records, &self.id, &self.request.annotations, is_growing);
        checked.map_err(|why| self.error(ErrorCode::Forbidden, None, "", why))
    }

    pub(super) fn check_grants(&self) -> Result<()> {
        for listed in self.listed.iter().filter(|listed| !listed.reused) {
            let Some(resource) = self.records.resource(listed.id) else { continue };
            check_grants(self.records, listed.before.as_deref(), resource)
                .map_err(|(field, why)| self.about(ErrorCode::Forbidden, listed.id, field, why))?;
        }
        let gained = self
            .records
            .all(self.listed.iter().filter(|listed| listed.before.is_none()).map(|listed| listed.id));
        self.check_annotations(gained.into_iter().any(|new| matches!(new.kind(), Kind::Vm | Kind::Volume)))
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let shares: BTreeSet<_> = self.edited().filter_map(Resource::on_share).collect();
        let is_nearly_full = |share: &&Resource| {
            self.records.nodes().any(|node| node.facts.nearly_full_shares.contains(&share.id))
        };
        let full = self.records.all(shares).filter(is_nearly_full);
        let full = full
            .map(|share| format!("warning: {share} is nearly full, and guests on it pause once it is full"));
        self.edited().flat_map(|resource| unknown_grants(self.records, resource)).chain(full).collect()
    }

    pub(super) fn check_attachments(&self) -> Result<()> {
        for resource in self.own() {
            let Some(vm) = resource.vm() else { continue };
            let mut seen = HashSet::default();
            for (field, targets) in [("volumes", &vm.volumes), ("nics", &vm.nics)] {
                for (index, target) in self.records.all(targets.iter().copied()).enumerate() {
                    let message = match self.records.users_of(target.id).find(|user| user.id != resource.id) {
                        Some(user) if user.deleting => {
                            format!("{target} is attached to {user} until that is deleted; apply again then")
                        }
                        Some(user) => {
                            format!("{target} is already attached to {user}; detach it there first")
                        }
                        None if seen.insert(target.id) => continue,
                        None => format!("{target} is attached twice; keep one"),
                    };
                    return Err(self.about(
                        ErrorCode::Invalid,
                        resource.id,
                        &format!("{field}.{index}"),
                        message,
                    ));
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_renames(&self) -> Result<()> {
        for old in self.listed.iter().filter_map(|listed| listed.before.as_ref()) {
            let Some(new) = self.records.resource(old.id).filter(|new| new.name != old.name) else {
                continue;
            };
            if new.kind() == Kind::Project {
                return Err(self.about(
                    ErrorCode::Invalid,
                    old.id,
                    "name",
                    "a project cannot be renamed; keep its name",
                ));
            }
            let checked = check_rename(self.records, old, new);
            checked.map_err(|(field, message)| self.about(ErrorCode::Invalid, old.id, field, message))?;
        }
        Ok(())
    }

    /// The request's own resources that are new, or whose spec it changes.
    pub(super) fn edited(&self) -> impl Iterator<Item = &Resource> {
        self.listed.iter().filter(|listed| !listed.reused).filter_map(|listed| {
            self.records
                .resource(listed.id)
                .filter(|new| listed.before.as_ref().is_none_or(|old| old.spec() != new.spec()))
        })
    }

    /// A node would reach a guest in the server's place. A server that is given by name is checked on each node.
    pub(super) fn check_nat_against_shares(&self) -> Result<()> {
        let clash = |network: &Resource, share: &Resource| {
            let server = share.spec().nfs_server()?.0.parse().ok()?;
            let subnet =
                network.network().filter(|network| network.segment == Segment::Nat)?.subnet_of(server)?;
            let (reader, cidr) = (&self.id.project, subnet.cidr);
            let covered = if reader.is_default() {
                format!("{server}, the server of {share}")
            } else {
                "a server of the cluster".to_owned()
            };
            let network = network.title_for(reader);
            Some(format!(
                "the subnet {cidr} of NAT {network} covers {covered}, and would cut nodes off from it; choose another subnet"
            ))
        };
        for resource in self.edited() {
            let found = match resource.kind() {
                Kind::Network => {
                    self.records.mounted().find_map(|share| Some(("subnets", clash(resource, share)?)))
                }
                Kind::Share | Kind::Repository => {
                    let mut networks = self.records.networks_with(&Segment::Nat);
                    networks.find_map(|network| Some(("url", clash(network, resource)?)))
                }
                Kind::Vm | Kind::Volume | Kind::Nic | Kind::BackupPolicy | Kind::Firewall | Kind::Project => {
                    None
                }
            };
            if let Some((field, message)) = found {
                return Err(self.about(ErrorCode::Invalid, resource.id, field, message));
            }
        }
        Ok(())
    }

    /// Nodes are given a repository's password, and must not be able to read the scheduler's backups with it.
    pub(super) fn check_cluster_passwords(&self) -> Result<()> {
        let is_same = |repository: &Resource, policy: &Resource| {
            let both = repository.repository().zip(policy.policy());
            both.is_some_and(|((repository, _), (policy, _))| {
                policy.cluster_password.as_ref() == Some(&repository.password)
            })
        };
        for resource in self.edited() {
            let field = match resource.kind() {
                Kind::Repository
                    if self.records.of_kind(Kind::BackupPolicy).any(|policy| is_same(resource, policy)) =>
                {
                    "password"
                }
                Kind::BackupPolicy
                    if self.records.of_kind(Kind::Repository).any(|other| is_same(other, resource)) =>
                {
                    "cluster_password"
                }
                _ => continue,
            };
            let message =
                "a `cluster_password` must differ from every repository's password, which nodes are given";
            return Err(self.about(ErrorCode::Invalid, resource.id, field, message));
        }
        Ok(())
    }

    /// Refuses a CPU model that no node can run. Otherwise a VM would run on until its next start, and fail then.
    pub(super) fn check_cpu_models(&self) -> Result<()> {
        let mut checked = HashSet::default();
        for listed in self.listed.iter().filter(|listed| !listed.reused) {
            let Some(model) =
                self.records.resource(listed.id).and_then(|vm| vm.vm()?.hardware.cpu_model.as_ref())
            else {
                continue;
            };
            let old = listed.before.as_ref().and_then(|old| old.vm()?.hardware.cpu_model.as_ref());
            let cpus =
                || self.records.nodes().map(|node| &node.facts.cpu).filter(|cpu| !cpu.models.is_empty());
            if old == Some(model)
                || !checked.insert(model)
                || cpus().next().is_none()
                || !cpus().all(|cpu| cpu.cannot_run(model))
            {
                continue;
            }
            let named: BTreeSet<_> = cpus().flat_map(|cpu| cpu.models.split(' ')).collect();
            let special = cpu::special_models().filter(|model| !cpus().all(|cpu| cpu.cannot_run(model)));
            let mut models: Vec<&str> = special.collect();
            models.extend(named);
            let hint = nearest(model, models.iter().copied())
                .map(|near| format!("did you mean {near}? "))
                .unwrap_or_default();
            let message = format!(
                "no node can run the CPU model {model}; {hint}the nodes can run {}",
                models.join(", ")
            );
            return Err(self.about(ErrorCode::Invalid, listed.id, "cpu_model", message));
        }
        Ok(())
    }

    pub(super) fn check_image_sources(&self) -> Result<()> {
        for resource in self.edited() {
            let (field, what) =
                if resource.vm().is_some() { ("cdroms", "a CD-ROM") } else { ("image", "the image") };
            for download in resource.downloads() {
                self.records.settings().access.check_source(&download.url).map_err(|why| {
                    self.about(
                        ErrorCode::Forbidden,
                        resource.id,
                        field,
                        format!("{what} of {resource} {why}"),
                    )
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn check_firewalls(&self) -> Result<()> {
        if let Some(firewall) = self.edited().find(|resource| resource.kind() == Kind::Firewall) {
            check_size(self.records, firewall.project())
                .map_err(|why| self.about(ErrorCode::Refused, firewall.id, "", why))?;
        }
        let is_running = |vm: &Resource| vm.goal() == Some(Goal::Run);
        for listed in
            self.listed.iter().filter(|listed| listed.before.as_deref().is_some_and(|old| !is_running(old)))
        {
            let Some(vm) = self.records.resource(listed.id).filter(|new| is_running(new)) else { continue };
            check_enforceable(self.records, vm)
                .map_err(|why| self.about(ErrorCode::Refused, vm.id, "status", why))?;
        }
        Ok(())
    }

    pub(super) fn check_ports(&self) -> Result<()> {
        for resource in self.own() {
            let Some(vm) = resource.vm().filter(|vm| !vm.ports.is_empty()) else { continue };
            let networks =
                self.records.all(vm.nics.iter().copied()).filter_map(|nic| Some(nic.nic()?.network));
            if !self.records.all(networks).any(|network| network.spec().r#type() == Type::Nat) {
                return Err(self.about(ErrorCode::Invalid, resource.id, "ports", PortForward::NEEDS_NAT));
            }
        }
        Ok(())
    }

    pub(super) fn check_networks(&self) -> Result<()> {
        for resource in self.edited() {
            let Some(network) = resource.network() else { continue };
            let invalid = |field, message| Err(self.about(ErrorCode::Invalid, resource.id, field, message));
            let mut twins = self.records.networks_with(&network.segment);
            if let Some(other) = twins.find(|other| other.id != resource.id && network.segment.is_exclusive())
            {
                return invalid(
                    "parameters",
                    format!(
                        "{} is taken by {}; use that network, or choose another",
                        network.segment,
                        other.title_for(resource.project())
                    ),
                );
            }
            for nic in self.records.users_of(resource.id) {
                if let Some(address) =
                    nic.addresses().iter().find(|address| network.admits(**address, &resource.name).is_err())
                {
                    return invalid(
                        "subnets",
                        format!(
                            "{} has {address}, which these subnets leave no room for; change that NIC first",
                            nic.title_for(resource.project())
                        ),
                    );
                }
            }
        }
        Ok(())
    }
}
