//! libvirt's backup jobs, in pull mode. A job shows a running guest's disks over NBD as they were at one instant.
//!
//! Before the guest overwrites a cluster, QEMU copies the old one to a scratch file on the node. So the guest never waits
//! for whoever reads. libvirt forgets its checkpoints with a transient domain, so none is kept between two jobs, and only
//! the bitmaps count.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hostler_model::value::Id;
use roxmltree::Document;

use super::domain::attribute;
use super::element::{Element, element};
use super::{Libvirt, Mark, RunState, daemon, fault, is_gone, names, orphaned_backup, raw, read};
use crate::volume::DiskSource;
use crate::{Bitmap, Fault, Nbd};

/// It lies in libvirt's folder for the domain, which is the only one where every AppArmor profile lets this QEMU make a socket.
const SOCKET: &str = "hostler-backup.sock";
const EXPORTED_BITMAP: &str = "hostler.changes";
const POLL: Duration = Duration::from_millis(10);
const END_DEADLINE: Duration = Duration::from_secs(60);

pub struct BackupDisk {
    pub source: DiskSource,
    /// QEMU creates this file.
    pub scratch: PathBuf,
    /// The disk has the bitmap that the backup builds on.
    pub is_incremental: bool,
}

/// `devices` are all the domain's disks, each with whether it has the bitmap.
fn checkpoint<'a>(name: &str, devices: impl Iterator<Item = (&'a str, bool)>) -> Element {
    let disk = |(device, has_it)| {
        element("disk").set("name", device).set("checkpoint", if has_it { "bitmap" } else { "no" })
    };
    element("domaincheckpoint")
        .child(element("name").text(name))
        .child(element("disks").children(devices.map(disk)))
}

fn job(socket: &Path, disks: &[(String, &BackupDisk)], since: Option<&str>) -> Element {
    let disk = |(device, disk): &(String, &BackupDisk)| {
        let described = element("disk")
            .set("name", device)
            .set("backup", "yes")
            .set("type", "file")
            .set("exportname", device);
        let described = match since.filter(|_| disk.is_incremental) {
            Some(since) => described
                .set("backupmode", "incremental")
                .set("incremental", since)
                .set("exportbitmap", EXPORTED_BITMAP),
            None => described.set("backupmode", "full"),
        };
        described
            .child(element("driver").set("type", "qcow2"))
            .child(element("scratch").set("file", disk.scratch.display()))
    };
    element("domainbackup")
        .set("mode", "pull")
        .child(element("server").set("transport", "unix").set("socket", socket.display()))
        .child(element("disks").children(disks.iter().map(disk)))
}

fn socket_of(vm: Id) -> Option<PathBuf> {
    let status = std::fs::read_to_string(daemon::status_file(daemon::STATUSES, &names::current(vm))).ok()?;
    let status = Document::parse(&status).ok()?;
    Some(Path::new(attribute(status.root_element(), "libDir", "path")?).join(SOCKET))
}

/// Ends Hostler's job, and leaves one of another tool's alone.
fn end(vm: Id, handle: &virt::domain::Domain) -> Result<(), Fault> {
    let deadline = Instant::now() + END_DEADLINE;
    let is_ours = || raw::backup_xml(handle).map(|xml| xml.map(|xml| xml.contains(SOCKET)));
    let mut is_aborted = false;
    loop {
        match is_ours() {
            Err(error) if is_gone(&error) || handle.is_active().is_ok_and(|is_active| !is_active) => {
                return Ok(());
            }
            Err(error) => return Err(fault("end its backup job", &error)),
            Ok(job @ (None | Some(false))) => {
                if job.is_none() {
                    orphaned_backup::clear(vm, handle)?;
                }
                return raw::forget_checkpoints(handle, Bitmap::is_ours)
                    .map_err(|error| fault("forget its checkpoints", &error));
            }
            Ok(Some(true)) if Instant::now() > deadline => {
                return Err(Fault::passing("libvirt has not ended its backup job"));
            }
            Ok(Some(true)) if is_aborted => std::thread::sleep(POLL),
            Ok(Some(true)) => {
                is_aborted = raw::abort_job(handle);
                std::thread::sleep(POLL);
            }
        }
    }
}

impl Libvirt {
    /// Begins a job, and at the same instant the bitmap `bitmap` in each disk. Returns a connection to each disk, which
    /// also tells the changes since the bitmap `since` where the disk is incremental. [`Self::end_backup`] has to follow,
    /// whatever this returns.
    pub fn begin_backup(
        &self,
        (vm, mark): (Id, Mark),
        disks: &[BackupDisk],
        since: Option<&str>,
        bitmap: &str,
    ) -> Result<Vec<Nbd>, Fault> {
        self.with_domain(
            vm,
            |own| own == mark,
            |handle, xml| {
                end(vm, handle)?;
                let drives = read(xml, RunState::Running)?.drives;
                let device_of = |BackupDisk { source, .. }: &BackupDisk| {
                    let drive = drives.iter().find(|drive| drive.source == *source);
                    drive
                        .map(|drive| drive.device.clone())
                        .ok_or_else(|| Fault::passing(format!("its QEMU does not have {source} open")))
                };
                let disks = disks
                    .iter()
                    .map(|disk| Ok((device_of(disk)?, disk)))
                    .collect::<Result<Vec<_>, Fault>>()?;
                let socket = socket_of(vm).ok_or_else(|| Fault::passing("its domain is not ready yet"))?;
                let since = since.filter(|_| disks.iter().any(|(_, disk)| disk.is_incremental));
                if let Some(since) = since {
                    let old = checkpoint(
                        since,
                        disks.iter().map(|(device, disk)| (device.as_str(), disk.is_incremental)),
                    );
                    raw::redefine_checkpoint(handle, &old.child(element("creationTime").text(1)).to_xml())
                        .map_err(|error| fault("tell libvirt of the last backup", &error))?;
                }
                let new = checkpoint(bitmap, disks.iter().map(|(device, _)| (device.as_str(), true)));
                raw::begin_backup(handle, &job(&socket, &disks, since).to_xml(), &new.to_xml())
                    .map_err(|error| fault("begin its backup", &error))?;
                let connect = |(device, disk): &(String, &BackupDisk)| {
                    let changes = (since.is_some() && disk.is_incremental).then_some(EXPORTED_BITMAP);
                    UnixStream::connect(&socket)
                        .and_then(|socket| Nbd::open(socket, device, changes))
                        .map_err(|error| {
                            Fault::passing(format!("cannot read {} from QEMU: {error}", disk.source))
                        })
                };
                disks.iter().map(connect).collect()
            },
        )
    }

    /// Ends the VM's backup job, if it has one. libvirt then removes the scratch files.
    pub fn end_backup(&self, vm: Id) -> Result<(), Fault> {
        let connection = self.connect()?;
        match virt::domain::Domain::lookup_by_uuid(&connection.connect, vm.0) {
            Err(error) if is_gone(&error) => Ok(()),
            found => end(vm, &found.map_err(|error| fault("find its domain", &error))?),
        }
    }
}
