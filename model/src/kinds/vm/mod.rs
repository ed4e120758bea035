//! Virtual machines.

mod cloud_init;
mod hardware;
mod ports;

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub use cloud_init::CloudInit;
pub(crate) use hardware::KEYS as HARDWARE_KEYS;
pub use hardware::{DeviceCounts, DiskBus, Firmware, Hardware, NicModel, Os};
pub use ports::{HostPort, PortForward, Protocol};

use super::{Kind, Objection, Use, nic, volume};
use crate::capability::Capabilities;
use crate::document::Node;
use crate::fields::Shape::{self, Either, List, Map, Text};
use crate::fields::{self, Fields, Object, Table, Written, field, keys_of, written_as_json};
use crate::placement::{Annotations, read_annotations};
use crate::value::{Id, keyword};
use hardware::TakesEffect;

keyword! {
    /// Whether a VM should run.
    #[derive(Default)]
    Power, "status" {
        #[default]
        Running = "running" | "started" | "poweron" | "on",
        Poweroff = "poweroff" | "stopped" | "shutoff" | "shutdown" | "poweredoff" | "off",
    }
}
written_as_json!(Power);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm<R = Id> {
    pub status: Power,
    /// The request says `status: running`, so the guest is started again when it shuts itself down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept_running: bool,
    #[serde(flatten)]
    pub hardware: Hardware,
    /// The volumes are in boot order.
    pub volumes: Vec<R>,
    pub nics: Vec<R>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortForward>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_init: Option<CloudInit>,
    /// These bind the VM in addition to its request's annotations.
    #[serde(default, skip_serializing_if = "Annotations::is_empty")]
    pub annotations: Annotations,
}

pub(crate) const KEYS: Table = keys_of!(Vm {
    status: [],
    is_kept_running: [],
    hardware: [],
    volumes: [field(
        "volumes",
        List(&Either(&[Text, Map(volume::INLINE_TABLES)])),
        "In boot order. A string names a volume, and a map declares one.",
    )],
    nics: [field(
        "nics",
        List(&Either(&[Text, Map(nic::INLINE_TABLES)])),
        "A string names a NIC, and a map declares one.",
    )],
    ports: [field(
        "ports",
        List(&Map(&[ports::KEYS])),
        "Ports of the node that lead to this VM on a NAT network."
    )],
    cloud_init: [field("cloud_init", Map(&[cloud_init::KEYS]), "What cloud-init configures in the guest.")],
    annotations: [field("annotations", Shape::Annotations, "Where the scheduler may place this VM.")],
});

impl<R> Vm<R> {
    /// Reads all but the volumes and NICs, which the request's reader adds as it expands them.
    pub(crate) fn read(fields: &Fields<'_>) -> fields::Result<Self> {
        let ports = ports::read(fields)?;
        let status = fields.read("status", Node::parse)?;
        Ok(Self {
            status: status.unwrap_or_default(),
            is_kept_running: status == Some(Power::Running),
            hardware: Hardware::read(fields)?,
            volumes: Vec::new(),
            nics: Vec::new(),
            ports,
            cloud_init: fields.read("cloud_init", cloud_init::read)?,
            annotations: fields.read("annotations", own_annotations)?.unwrap_or_default(),
        })
    }

    pub(super) fn write(&self, object: Object) -> Object
    where
        R: Written,
    {
        // A request shows `is_kept_running` by stating `status` at all.
        let Self { status, is_kept_running: _, hardware, volumes, nics, ports, cloud_init, annotations } =
            self;
        hardware
            .write(object.with("status", status))
            .with("volumes", volumes)
            .with("nics", nics)
            .with("ports", ports)
            .even_if_empty("cloud_init", cloud_init)
            .with("annotations", annotations)
    }

    /// Whether the request that this was read from has a `status`.
    pub fn states_status(&self) -> bool {
        self.is_kept_running || self.status == Power::Poweroff
    }

    pub(crate) fn with_attachments<S>(&self, volumes: Vec<S>, nics: Vec<S>) -> Vm<S> {
        Vm {
            status: self.status,
            is_kept_running: self.is_kept_running,
            hardware: self.hardware.clone(),
            volumes,
            nics,
            ports: self.ports.clone(),
            cloud_init: self.cloud_init.clone(),
            annotations: self.annotations.clone(),
        }
    }

    pub(super) fn resolve<S, E>(
        &self,
        mut resolve: impl FnMut(Use<'_, R>) -> Result<S, E>,
    ) -> Result<Vm<S>, E> {
        let mut resolve_all = |targets: &[R], kind, key: &str| -> Result<Vec<S>, E> {
            let used = |(index, target)| Use { target, kind, field: format!("{key}.{index}") };
            targets.iter().enumerate().map(used).map(&mut resolve).collect()
        };
        let volumes = resolve_all(&self.volumes, Kind::Volume, "volumes")?;
        let nics = resolve_all(&self.nics, Kind::Nic, "nics")?;
        Ok(self.with_attachments(volumes, nics))
    }
}

impl Vm {
    /// Whether the two would be equal if both were told to run.
    pub fn equals_but_for_power(&self, other: &Self) -> bool {
        let Self { status: _, is_kept_running: _, hardware, volumes, nics, ports, cloud_init, annotations } =
            self;
        (hardware, volumes, nics, ports, cloud_init, annotations)
            == (
                &other.hardware,
                &other.volumes,
                &other.nics,
                &other.ports,
                &other.cloud_init,
                &other.annotations,
            )
    }

    /// A request without `status` has no say in the power of a VM that exists.
    pub fn keep_unstated(&mut self, old: &Self) {
        if !self.states_status() {
            self.status = old.status;
        }
    }

    pub(super) fn check_edit(&self, new: &Self, title: &dyn Display) -> Result<(), Objection> {
        let Some(key) = self.hardware.edited(&new.hardware, TakesEffect::Never).next() else { return Ok(()) };
        Err((
            key,
            format!(
                "the `{key}` of {title} is fixed; delete the VM, which keeps its volumes, and apply again"
            ),
        ))
    }

    /// The edited keys that a running guest cannot follow.
    pub fn needing_restart(&self, new: &Self) -> Vec<&'static str> {
        // The fields that are not bound here take effect at once.
        let Self {
            status: _,
            is_kept_running: _,
            hardware,
            volumes,
            nics: _,
            ports: _,
            cloud_init,
            annotations: _,
        } = self;
        // Volumes can come and go under a running guest, but their order and the boot disk are set at its start.
        let kept = volumes.iter().filter(|id| new.volumes.contains(id));
        let is_reordered =
            volumes.first() != new.volumes.first() || !kept.clone().eq(new.volumes.iter().take(kept.count()));
        // A SATA disk cannot be plugged or unplugged at all.
        let is_reordered = is_reordered || (hardware.disk_bus == DiskBus::Sata && *volumes != new.volumes);
        hardware
            .edited(&new.hardware, TakesEffect::AtRestart)
            .chain((*cloud_init != new.cloud_init).then_some("cloud_init"))
            .chain(is_reordered.then_some("volumes"))
            .collect()
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let Self {
            status: _,
            is_kept_running: _,
            hardware,
            volumes: _,
            nics: _,
            ports: _,
            cloud_init: _,
            annotations: _,
        } = self;
        hardware.capabilities()
    }
}

fn own_annotations(node: &Node) -> fields::Result<Annotations> {
    let annotations = read_annotations(node)?;
    if annotations.same_host {
        return Err(node.problem("`same_host` binds a whole request; move it to the request's annotations"));
    }
    Ok(annotations)
}
