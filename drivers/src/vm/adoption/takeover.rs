//! Gives a foreign domain copies of its disks, and Hostler's mark.
//!
//! Each disk is mirrored, and the guest is paused once all mirrors have caught up. Until QEMU has switched to a copy, the domain
//! can be given back as it was. One that is shut off is started paused for the copies, and its guest never runs. Each step can be
//! repeated from wherever it was interrupted.

use std::path::PathBuf;
use std::time::Duration;

use hostler_model::adoption::Definition;
use hostler_model::value::Id;
use roxmltree::{Document, Node};
use virt::domain::Domain as Handle;
use virt::error::Error;
use virt::sys;

use super::findings::disks_of;
use super::placeholder::{is_defined, take_definition_away};
use crate::Fault;
use crate::firmware::Part;
use crate::vm::domain::{attribute, child, devices};
use crate::vm::element::element;
use crate::vm::mirror::{begin_mirror, hold};
use crate::vm::{
    Domain, Libvirt, METADATA_NAMESPACE, Mark, RunState, describe, fault, is_gone, names, operation, raw,
    read, source,
};
use crate::volume::DiskSource;

const POLL: Duration = Duration::from_millis(50);
const VARIABLES: &str = "/var/lib/libvirt/qemu/nvram";
const TPM_STATES: &str = "/var/lib/libvirt/swtpm";

#[derive(Clone, Debug, PartialEq)]
pub struct Takeover {
    pub vm: Id,
    pub was_running: bool,
    pub definition: Definition,
    /// The file that keeps the domain's definition.
    pub kept: PathBuf,
    /// Each disk's device name, and the blank file that it is copied to.
    pub disks: Vec<(String, DiskSource)>,
    pub mark: Mark,
    pub secure_boot: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Untouched,
    Copying,
    CaughtUp,
    Switched,
    /// The domain has no such disk, or another program is copying it.
    Changed,
}

/// A running domain, as it is just now.
struct Sight {
    domain: Domain,
    disks: Vec<Progress>,
    has_other_disks: bool,
}

/// Where libvirt keeps a domain's UEFI variables. Before 9.2, a domain that is shut off states no path if libvirt chooses it.
pub(super) fn variables_file(domain: Node<'_, '_>) -> Option<PathBuf> {
    let os = child(domain, "os")?;
    match child(os, "nvram").and_then(|own| attribute(own, "source", "file").or(own.text())) {
        Some(path) => Some(path.into()),
        None if os.attribute("firmware") == Some("efi") => {
            Some(format!("{VARIABLES}/{}_VARS.fd", child(domain, "name")?.text()?).into())
        }
        None => None,
    }
}

pub(super) fn failed(error: Error) -> Fault {
    Fault::passing(fault("take the domain over", &error))
}

impl Takeover {
    /// `None` if the domain is shut off.
    fn look(&self, handle: &Handle) -> Result<Option<Sight>, Fault> {
        let Some((xml, state)) = describe(handle).map_err(failed)? else { return Ok(None) };
        let document = Document::parse(&xml).map_err(Fault::passing)?;
        let disks = disks_of(document.root_element());
        let progress = |(device, copy): &(String, DiskSource)| {
            let Some(disk) = disks.iter().find(|disk| attribute(**disk, "target", "dev") == Some(device))
            else {
                return Progress::Changed;
            };
            match child(*disk, "mirror") {
                None if source::of_disk(*disk).as_ref() == Some(copy) => Progress::Switched,
                None => Progress::Untouched,
                Some(mirror) if source::of_disk(mirror).as_ref() != Some(copy) => Progress::Changed,
                Some(mirror) if matches!(mirror.attribute("ready"), Some("yes" | "pivot")) => {
                    Progress::CaughtUp
                }
                Some(_) => Progress::Copying,
            }
        };
        Ok(Some(Sight {
            domain: read(&xml, state)?,
            disks: self.disks.iter().map(progress).collect(),
            has_other_disks: disks.len() > self.disks.len(),
        }))
    }

    /// The domain, as long as nobody else has started, stopped or changed it.
    fn undisturbed(&self, handle: &Handle) -> Result<Sight, Fault> {
        let sight = self.look(handle)?.ok_or_else(|| Fault::passing("it has stopped"))?;
        let why = match sight.domain.state {
            _ if sight.has_other_disks || sight.disks.contains(&Progress::Changed) => {
                "its disks have been changed"
            }
            RunState::Running if self.was_running => return Ok(sight),
            RunState::Running => "it has been started",
            RunState::Paused if sight.domain.is_held || !self.was_running => return Ok(sight),
            _ => "it has been paused",
        };
        Err(Fault::passing(why))
    }

    fn devices<'a>(
        &'a self,
        sight: &'a Sight,
        wanted: &'a [Progress],
    ) -> impl Iterator<Item = &'a (String, DiskSource)> {
        self.disks
            .iter()
            .zip(&sight.disks)
            .filter(|(_, progress)| wanted.contains(progress))
            .map(|(disk, _)| disk)
    }
}

impl Libvirt {
    /// `None` if libvirt knows no such domain.
    pub(super) fn with_foreign<T>(
        &self,
        id: Id,
        work: impl FnOnce(&Handle) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let connection = self.connect()?;
        match Handle::lookup_by_uuid(&connection.connect, id.0) {
            Err(error) if is_gone(&error) => Ok(None),
            found => work(&found.map_err(failed)?).map(Some),
        }
    }

    /// Leaves the guest paused and held, with all its writes in both files. Returns the domain's definition, and the files of its
    /// firmware. `go_on` hears the bytes that are done and the total.
    pub fn copy_domain(
        &self,
        takeover: &Takeover,
        go_on: &mut dyn FnMut(u64, u64) -> Result<(), Fault>,
    ) -> Result<(String, Vec<(Part, PathBuf)>), Fault> {
        let copy = |handle: &Handle| {
            let definition = handle
                .get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE)
                .map_err(failed)?;
            if !takeover.was_running && takeover.look(handle)?.is_none() {
                handle.create_with_flags(sys::VIR_DOMAIN_START_PAUSED).map_err(failed)?;
            }
            for (device, copy) in takeover.devices(&takeover.undisturbed(handle)?, &[Progress::Untouched]) {
                begin_mirror(handle, device, copy).map_err(failed)?;
            }
            let have_caught_up = || {
                let sight = takeover.undisturbed(handle)?;
                match takeover.devices(&sight, &[Progress::Untouched]).next() {
                    Some((device, copy)) => {
                        Err(Fault::passing(format!("QEMU could not copy {device} to {copy}; check its room")))
                    }
                    None => Ok(!sight.disks.contains(&Progress::Copying)),
                }
            };
            loop {
                let jobs = takeover.disks.iter().map(|(device, _)| raw::job_progress(handle, device));
                let jobs = jobs.collect::<Result<Vec<_>, _>>().map_err(failed)?;
                go_on(jobs.iter().map(|job| job.0).sum(), jobs.iter().map(|job| job.1).sum())?;
                if have_caught_up()? {
                    break;
                }
                std::thread::sleep(POLL);
            }
            hold(handle).map_err(failed)?;
            have_caught_up()?;
            let xml = handle.get_xml_desc(0).map_err(failed)?;
            let document = Document::parse(&xml).map_err(Fault::passing)?;
            let variables = variables_file(document.root_element())
                .map(|path| (Part::variables(takeover.secure_boot), path));
            let tpm = devices(document.root_element(), "tpm")
                .map(|_| (Part::Tpm, format!("{TPM_STATES}/{}/tpm2/tpm2-00.permall", takeover.vm).into()));
            Ok((definition, variables.into_iter().chain(tpm).collect()))
        };
        self.with_foreign(takeover.vm, copy)?.ok_or_else(|| Fault::passing("it is gone"))
    }

    /// Follows [`Self::copy_domain`]. A guest that was running is left paused and held, on the copies. A lasting fault means that
    /// the domain is still libvirt's, and has to be given back.
    pub fn take_domain(&self, takeover: &Takeover) -> Result<(), Fault> {
        let take = |handle: &Handle| {
            let was_defined = is_defined(handle).map_err(failed)?;
            let Some(sight) = takeover.look(handle)? else {
                return if was_defined { Err(Fault::lasting("it has stopped")) } else { Ok(()) };
            };
            let is_ready = sight.domain.is_held && sight.disks.iter().all(|disk| *disk == Progress::CaughtUp);
            if !is_ready && !sight.disks.contains(&Progress::Switched) {
                return Err(Fault::lasting("it has been restarted or changed"));
            }
            let keeps_tpm = takeover.was_running && sight.domain.hardware.has_tpm;
            let needs_placeholder = keeps_tpm && !handle.is_persistent().map_err(failed)?;
            if (was_defined || needs_placeholder)
                && let Err(error) = take_definition_away(handle, &sight.domain, keeps_tpm)
            {
                return Err(Fault::lasting_if(is_defined(handle).unwrap_or(false), failed(error).message));
            }
            for (device, _) in takeover.devices(&sight, &[Progress::CaughtUp]) {
                raw::end_job(handle, device, true).map_err(failed)?;
            }
            if takeover
                .look(handle)?
                .is_some_and(|now| now.disks.iter().any(|disk| *disk != Progress::Switched))
            {
                return Err(Fault::passing("QEMU has not switched to all the copies of its disks"));
            }
            if !takeover.was_running {
                return handle.destroy().map_err(failed);
            }
            names::note(takeover.vm, &sight.domain.name)?;
            let mark = takeover.mark.attributes(element("vm")).to_xml();
            let (kind, scope) = (sys::VIR_DOMAIN_METADATA_ELEMENT.cast_signed(), sys::VIR_DOMAIN_AFFECT_LIVE);
            handle
                .set_metadata(kind, Some(&mark), Some("hostler"), Some(METADATA_NAMESPACE), scope)
                .map(drop)
                .map_err(failed)
        };
        self.with_foreign(takeover.vm, take).map(drop)
    }

    /// Undoes [`Self::copy_domain`], however far that has come.
    pub fn give_domain_back(&self, takeover: &Takeover) -> Result<(), Fault> {
        let give_back = |handle: &Handle| {
            let Some(sight) = takeover.look(handle)? else { return Ok(()) };
            if sight.disks.contains(&Progress::Switched) {
                return Err(Fault::passing("it has the copies of its disks already"));
            }
            if takeover.definition != Definition::Transient && !is_defined(handle).map_err(failed)? {
                let xml = std::fs::read_to_string(&takeover.kept).map_err(Fault::passing)?;
                let defined = handle.get_connect().and_then(|connect| Handle::define_xml(&connect, &xml));
                defined
                    .and_then(|own| own.set_autostart(takeover.definition == Definition::Autostart))
                    .map_err(failed)?;
            }
            for (device, _) in takeover.devices(&sight, &[Progress::Copying, Progress::CaughtUp]) {
                raw::end_job(handle, device, false).map_err(failed)?;
            }
            if !takeover.was_running && sight.domain.state == RunState::Paused {
                handle.destroy().map_err(failed)
            } else if sight.domain.is_held {
                operation::release(handle, &sight.domain).map_err(failed)
            } else {
                Ok(())
            }
        };
        self.with_foreign(takeover.vm, give_back).map(drop)
    }
}
