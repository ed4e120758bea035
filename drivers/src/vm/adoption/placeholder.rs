//! Takes a domain's definition away.
//!
//! libvirt erases a TPM's state when a domain without a definition ends. So a running guest with a TPM gets a *placeholder*: a
//! definition that has no disk, and cannot be started. It is removed once the VM has taken that state.

use hostler_model::value::Id;
use virt::domain::Domain as Handle;
use virt::error::Error;
use virt::sys;

use super::takeover::failed;
use crate::Fault;
use crate::vm::element::element;
use crate::vm::{Domain, Libvirt};

/// No such file exists, and its name is in the error that `virsh start` gives.
const KERNEL: &str = "/this-domain-has-been-adopted-by-hostler";

fn is_placeholder(handle: &Handle) -> Result<bool, Error> {
    Ok(handle.is_persistent()?
        && handle.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE)?.contains(&format!("<kernel>{KERNEL}<")))
}

/// Whether libvirt could start the domain again.
pub fn is_defined(handle: &Handle) -> Result<bool, Error> {
    Ok(handle.is_persistent()? && !is_placeholder(handle)?)
}

pub fn take_definition_away(handle: &Handle, domain: &Domain, keeps_tpm: bool) -> Result<(), Error> {
    if !keeps_tpm {
        return handle.undefine_flags(sys::VIR_DOMAIN_UNDEFINE_KEEP_NVRAM);
    }
    let tpm = element("tpm").child(element("backend").set("type", "emulator").set("version", "2.0"));
    let placeholder = element("domain")
        .set("type", "qemu")
        .child(element("name").text(&domain.name))
        .child(element("uuid").text(domain.id))
        .child(element("title").text("It has been adopted by Hostler, and goes at its next restart"))
        .child(element("memory").set("unit", "MiB").text(8))
        .child(
            element("os")
                .child(element("type").set("arch", "x86_64").text("hvm"))
                .child(element("kernel").text(KERNEL)),
        )
        .child(element("devices").child(tpm));
    Handle::define_xml(&handle.get_connect()?, &placeholder.to_xml())?.set_autostart(false).map(drop)
}

impl Libvirt {
    /// It does nothing to any other domain with that id.
    pub fn remove_placeholder(&self, vm: Id) -> Result<(), Fault> {
        let remove = |handle: &Handle| {
            let is_done_with = !handle.is_active()? && is_placeholder(handle)?;
            if is_done_with { handle.undefine() } else { Ok(()) }
        };
        self.with_foreign(vm, |handle| remove(handle).map_err(failed)).map(drop)
    }
}
