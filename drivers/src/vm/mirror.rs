//! Moves a running guest's disk to another file, by a block job that mirrors it.

use std::time::Duration;

use hostler_model::value::Id;
use roxmltree::Document;
use virt::domain::Domain as Handle;
use virt::error::Error;
use virt::sys;

use super::domain::{attribute, child, devices};
use super::element::element;
use super::source::{self, disk_element};
use super::{HELD_NAMESPACE, Libvirt, Mark, RunState, describe, fault, raw};
use crate::Fault;
use crate::volume::DiskSource;

const POLL: Duration = Duration::from_millis(50);

/// A disk of a domain, as it is just now.
struct Disk {
    device: String,
    /// Whether its mirror has caught up, if it has one.
    is_mirror_ready: Option<bool>,
    state: RunState,
}

/// `None` if the domain has ended, or if no disk of it has this source.
fn look(handle: &Handle, source: &DiskSource) -> Result<Option<Disk>, Fault> {
    let Some((xml, state)) = describe(handle).map_err(|error| fault("read its domain", &error))? else {
        return Ok(None);
    };
    let document = Document::parse(&xml).map_err(Fault::passing)?;
    let disk =
        devices(document.root_element(), "disk").find(|disk| source::of_disk(*disk).as_ref() == Some(source));
    Ok(disk.map(|disk| Disk {
        device: attribute(disk, "target", "dev").unwrap_or_default().to_owned(),
        is_mirror_ready: child(disk, "mirror").map(|mirror| mirror.attribute("ready") == Some("yes")),
        state,
    }))
}

pub(super) fn begin_mirror(handle: &Handle, device: &str, to: &DiskSource) -> Result<(), Error> {
    let target = disk_element(to, element("driver").set("type", "qcow2")).child(element("backingStore"));
    raw::begin_mirror(handle, device, &target.to_xml())
}

/// Pauses a guest whose mirrors have caught up. Each write has waited for both files, and the pause syncs them.
pub(super) fn hold(handle: &Handle) -> Result<(), Error> {
    let (kind, held) = (sys::VIR_DOMAIN_METADATA_ELEMENT.cast_signed(), element("held").to_xml());
    handle.set_metadata(
        kind,
        Some(&held),
        Some("held"),
        Some(HELD_NAMESPACE),
        sys::VIR_DOMAIN_AFFECT_LIVE,
    )?;
    handle.suspend().map(drop)
}

impl Libvirt {
    /// Copies a disk into a blank qcow2 file, pauses the guest, and gives it that file. The guest is then held, and runs again
    /// on [`Operation::Release`](super::Operation::Release). `go_on` hears the bytes that are done and the total. After any
    /// failure, [`Operation::EndMirror`](super::Operation::EndMirror) has to follow.
    pub fn switch_disk(
        &self,
        vm: Id,
        mark: Mark,
        from: &DiskSource,
        to: &DiskSource,
        go_on: &mut dyn FnMut(u64, u64) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let switch = |handle: &Handle, _: &str| {
            let failed = |error| fault("copy its disk", &error);
            let running = || {
                let disk = look(handle, from)?.filter(|disk| disk.state == RunState::Running);
                disk.ok_or_else(|| Fault::passing("its guest has stopped, or has been paused"))
            };
            let device = running()?.device;
            begin_mirror(handle, &device, to).map_err(failed)?;
            loop {
                let (done, total) = raw::job_progress(handle, &device).map_err(failed)?;
                go_on(done, total)?;
                match running()?.is_mirror_ready {
                    Some(true) => break,
                    Some(false) => std::thread::sleep(POLL),
                    None => return Err(Fault::passing(format!("QEMU could not write {to}; check its room"))),
                }
            }
            hold(handle).and_then(|()| raw::end_job(handle, &device, true)).map_err(failed)?;
            look(handle, to)?.map(drop).ok_or_else(|| Fault::passing("QEMU has not switched to the new file"))
        };
        self.with_domain(vm, |own| own == mark, switch)
    }
}

/// Succeeds only if the disk is still `source`, and can no longer become another.
pub(super) fn end_mirror(handle: &Handle, source: &DiskSource) -> Result<(), Fault> {
    if let Some(Disk { device, is_mirror_ready: Some(_), .. }) = look(handle, source)? {
        raw::end_job(handle, &device, false).map_err(|error| fault("end the copy of its disk", &error))?;
    }
    let has_ended = look(handle, source)?.is_some_and(|disk| disk.is_mirror_ready.is_none());
    has_ended.then_some(()).ok_or_else(|| Fault::passing("the copy of its disk has not ended yet"))
}
