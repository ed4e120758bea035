//! What must hold between a request's resources and the rest of the cluster, once all of them are written.

use foldhash::HashSet;
use hostler_api::wire::ErrorCode;
use hostler_model::resource::{PortForward, Type};

use super::{Application, Result};

impl Application<'_> {
    pub(super) fn check_attachments(&self) -> Result<()> {
        for resource in self.own() {
            let Some(vm) = resource.vm() else { continue };
            let mut seen = HashSet::default();
            for (field, targets) in [("volumes", &vm.volumes), ("nics", &vm.nics)] {
                for (index, target) in self.cluster.all(targets.iter().copied()).enumerate() {
                    let message = match self.cluster.users_of(target.id).find(|user| user.id != resource.id) {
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
            let Some(new) = self.cluster.resource(old.id).filter(|new| new.name != old.name) else {
                continue;
            };
            let checked = self.cluster.check_rename(old, new);
            checked.map_err(|(field, message)| self.about(ErrorCode::Invalid, old.id, field, message))?;
        }
        Ok(())
    }
    pub(super) fn check_ports(&self) -> Result<()> {
        for resource in self.own() {
            let Some(vm) = resource.vm().filter(|vm| !vm.ports.is_empty()) else { continue };
            let networks =
                self.cluster.all(vm.nics.iter().copied()).filter_map(|nic| Some(nic.nic()?.network));
            if !self.cluster.all(networks).any(|network| network.spec.r#type() == Type::Nat) {
                return Err(self.about(ErrorCode::Invalid, resource.id, "ports", PortForward::NEEDS_NAT));
            }
        }
        Ok(())
    }

    pub(super) fn check_networks(&self) -> Result<()> {
        for listed in self.listed.iter().filter(|listed| !listed.reused) {
            let Some(resource) = self.cluster.resource(listed.id) else { continue };
            let Some(network) = resource.network() else { continue };
            if listed.before.as_ref().is_some_and(|before| before.spec == resource.spec) {
                continue;
            }
            let invalid = |field, message| Err(self.about(ErrorCode::Invalid, resource.id, field, message));
            let mut twins = self.cluster.all(self.cluster.index.segments.get(&network.segment));
            if let Some(other) = twins.find(|other| other.id != resource.id && network.segment.is_exclusive())
            {
                return invalid(
                    "parameters",
                    format!("{} is taken by {other}; use that network, or choose another", network.segment),
                );
            }
            for nic in self.cluster.users_of(resource.id) {
                if let Some(address) =
                    nic.addresses().iter().find(|address| network.admits(**address, &resource.name).is_err())
                {
                    return invalid(
                        "subnets",
                        format!(
                            "{nic} has {address}, which these subnets leave no room for; change that NIC first"
                        ),
                    );
                }
            }
        }
        Ok(())
    }
}
