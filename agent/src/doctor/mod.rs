//! Checks a host as a node. Nothing is changed, no check can hang the rest, and each failure has a remedy.

mod cluster;
mod guests;
mod host;

use hostler_drivers::Fault;
use serde::Serialize;

pub use cluster::access;

use crate::stored::Desired;
use crate::{Config, Folders};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Something does not work, and guests can run without it.
    Warn,
    Fail,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub status: Verdict,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Finding {
    /// `remedy` is for a fault whose message does not end in one of its own.
    pub fn new(check: &str, found: Result<String, Fault>, remedy: &str) -> Self {
        let check = check.to_owned();
        match found {
            Ok(message) => Self { check, status: Verdict::Ok, message, remedy: None },
            Err(Fault { message, .. }) => {
                let (message, remedy) = message.rsplit_once("; ").unwrap_or((&message, remedy));
                Self {
                    check,
                    status: Verdict::Fail,
                    message: message.to_owned(),
                    remedy: Some(remedy.to_owned()),
                }
            }
        }
    }

    /// Makes a failure a warning, unless it `matters`.
    pub fn failing_if(self, matters: bool) -> Self {
        if self.status == Verdict::Fail && !matters { Self { status: Verdict::Warn, ..self } } else { self }
    }
}

/// `vlan_over_vxlan` is what this host's own `scheduler.toml` says. A node goes by what its scheduler has told it too.
pub async fn examine(config: &Config, folders: &Folders, vlan_over_vxlan: bool) -> Vec<Finding> {
    let assignment = Desired::load(&folders.desired()).ok().flatten().map(|desired| desired.assignment);
    let vlan_over_vxlan =
        vlan_over_vxlan || assignment.as_ref().is_some_and(|assignment| assignment.vlan_over_vxlan);
    let mut findings = host::hypervisor(config);
    findings.extend(guests::devices(config));
    findings.extend(host::kernel(config, vlan_over_vxlan));
    findings.extend(host::optional_networking(assignment.as_ref()));
    findings.push(host::firewall(assignment.as_ref()).await);
    findings.extend(host::links(config).await);
    findings.extend(host::storage(config, folders, assignment.as_ref()));
    findings.extend(cluster::membership(folders).await);
    findings
}
