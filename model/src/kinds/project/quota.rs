//! How much a project may have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::Node;
use crate::fields::Shape::{Integer, Size};
use crate::fields::{Fields, Result, Secrets, Table, Written, field};

use crate::value::{ByteSize, keyword};

keyword! {
    /// Something that a quota can limit.
    Measure, "measure" {
        Vms = "vms",
        Cpus = "cpus",
        Memory = "memory",
        Disk = "disk",
        Addresses = "addresses",
    }
}

/// An amount of each measure. Memory and disk are in bytes.
pub type Amounts = BTreeMap<Measure, u64>;

/// A measure that is left out has no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota(pub Amounts);

pub(super) const KEYS: Table = &[
    field("vms", Integer, "VMs, whether or not they run."),
    field("cpus", Integer, "The sum of their `vcpus`.").or(&["cpu", "vcpus"]),
    field("memory", Size, "The sum of their `memory`."),
    field("disk", Size, "The sizes of volumes, of their snapshots, and of what is in the trash."),
    field("addresses", Integer, "The IP addresses of NICs."),
];

impl Measure {
    fn is_size(self) -> bool {
        matches!(self, Self::Memory | Self::Disk)
    }

    /// An amount, as a message or a table shows it.
    pub fn show(self, amount: u64) -> String {
        if self.is_size() { ByteSize(amount).human() } else { amount.to_string() }
    }
}

impl Quota {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let fields = Fields::of(node, "quota", &[KEYS])?;
        let mut limits = Amounts::new();
        for &measure in Measure::ALL {
            let key = measure.as_str();
            let limit = fields.read(key, |node| match measure.is_size() {
                true if node.text()?.trim() == "0" => Ok(0),
                true => node.size(key, ByteSize(0)..=ByteSize(1 << 62)).map(|size| size.0),
                false => node.integer(key, 0..=u32::MAX.into()),
            })?;
            limits.extend(limit.map(|limit| (measure, limit)));
        }
        Ok(Self(limits))
    }
}

impl Written for Quota {
    fn written(&self, _: Secrets) -> Value {
        let entry = |(measure, limit): (&Measure, &u64)| {
            (measure.as_str(), if measure.is_size() { json!(ByteSize(*limit)) } else { json!(limit) })
        };
        self.0.iter().map(entry).collect()
    }
}
