//! What an agent can do. An agent ignores the fields of an assignment that it does not know, so the scheduler gives a
//! node only work whose capabilities that node has reported.

use std::ops::{BitAnd, BitOr, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::keyword;

keyword! {
    /// Add one for each feature that an older agent would ignore without a word.
    Capability, "capability" {
        /// It keeps NAT guests and downloads away from the cluster's own hosts.
        Perimeter = "perimeter",
        /// It keeps the scheduler's records of its resources, for a restore.
        Records = "records",
        /// It leaves a deleted volume in the trash, and erases it from there.
        Trash = "trash",
        /// It does the work in backup repositories, and knows the dirty bitmaps that backups leave in a volume.
        Backups = "backups",
        /// It knows the second version of the virtual hardware, CD-ROMs, PCI devices, CPU levels, and limits on disks and NICs.
        Guests = "guests",
        /// It keeps a VM's UEFI variables and TPM state beside a volume. That needs libvirt 9.0.
        FirmwareState = "firmware_state",
        /// It unpacks and converts published images, logs in to their servers, and reads lists of checksums.
        Images = "images",
        /// It makes volumes as copies of snapshots, and sends its own snapshots to other nodes and to clients.
        Copies = "copies",
        /// It moves a volume between its pools.
        DiskMoves = "disk_moves",
        /// It takes over libvirt domains, and starts VMs with the layout of one.
        Adoption = "adoption",
        /// It pauses and resumes guests.
        Pause = "pause",
        /// It keeps the backups of each project apart from those of the others.
        Projects = "projects",
        /// It enforces firewalls. That needs conntrack in the kernel's bridge family.
        Firewalls = "firewalls",
        /// It gives guests IPv6 addresses.
        Ipv6 = "ipv6",
        /// It tells guests of search domains, of routes, and of a gateway outside their subnet.
        Routes = "routes",
        /// It carries overlays inside WireGuard, which its kernel has to have.
        Encryption = "encryption",
        /// It sets up etcd and a scheduler when its node is promoted.
        Promotion = "promotion",
    }
}

impl Capability {
    /// Says of a node that it lacks the capability, and how it gains it.
    pub fn lack(self) -> String {
        let remedy = match self {
            Self::FirmwareState => "upgrade its agent, and its libvirt to 9.0",
            Self::Firewalls | Self::Ipv6 | Self::Encryption => {
                "upgrade its agent, and run `hostler doctor` there"
            }
            _ => return format!("its agent is too old, and lacks the capability `{self}`; upgrade it"),
        };
        format!("it lacks the capability `{self}`; {remedy}")
    }

    pub fn when(self, is_needed: bool) -> Capabilities {
        if is_needed { self.into() } else { Capabilities::NONE }
    }
}

/// A set of capabilities. In JSON it is a list of their names, and names from a later release are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Capabilities(u64);

impl Capabilities {
    pub const NONE: Self = Self(0);

    /// The capabilities of this release's agent.
    pub fn all() -> Self {
        Capability::ALL.iter().map(|capability| Self::from(*capability)).collect()
    }

    pub fn contains(self, capability: Capability) -> bool {
        self & capability.into() != Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL.iter().copied().filter(move |capability| self.contains(*capability))
    }
}

impl From<Capability> for Capabilities {
    fn from(capability: Capability) -> Self {
        Self(1 << capability as u32)
    }
}

impl From<Vec<String>> for Capabilities {
    fn from(names: Vec<String>) -> Self {
        names.iter().filter_map(|name| name.parse::<Capability>().ok()).map(Self::from).collect()
    }
}

impl From<Capabilities> for Vec<String> {
    fn from(capabilities: Capabilities) -> Self {
        capabilities.iter().map(|capability| capability.to_string()).collect()
    }
}

impl FromIterator<Self> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::NONE, BitOr::bitor)
    }
}

impl BitOr for Capabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Capabilities {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Capabilities {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_of_a_later_release_is_ignored() {
        let read: Capabilities = serde_json::from_str(r#"["teleport", "perimeter"]"#).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), r#"["perimeter"]"#);
    }
}
