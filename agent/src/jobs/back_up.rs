//! Backs up one VM. A running guest's disks come from a backup job in libvirt, and the others from `qemu-nbd`.
//!
//! Each disk gets a new dirty bitmap at the backup's instant, and loses the one that it had for this repository. So the
//! backup after one that has failed reads the whole disk.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use hostler_api::wire::BackupView;
use hostler_backup::{BLOCK, Disk, DiskToBackUp, Repository, VmToBackUp};
use hostler_drivers::firmware::{FirmwareState, Part};
use hostler_drivers::vm::{BackupDisk, Mark};
use hostler_drivers::volume::{Pool, Served};
use hostler_drivers::{Bitmap, Fault, Nbd};
use hostler_model::assigned::Volume;
use hostler_model::jobs::VmBackup;
use hostler_model::value::Id;

use super::fault_of;
use super::worker::Context;
use crate::freeze::Freeze;

struct Exported(Arc<Nbd>);

impl Disk for Exported {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_at(buffer, offset)
    }

    fn data(&self) -> io::Result<Vec<Range<u64>>> {
        self.0.data(BLOCK)
    }

    fn changes(&self) -> io::Result<Option<Vec<Range<u64>>>> {
        self.0.changes(BLOCK)
    }
}

/// One of the VM's disks.
struct Source<'a> {
    volume: &'a Volume,
    pool: Pool,
    /// The domain that has it open.
    domain: Option<(Id, Mark)>,
    sound_bitmaps: Vec<String>,
}

impl<'a> Source<'a> {
    fn new(context: &Context, volume: &'a Volume, domain: Option<(Id, Mark)>) -> Result<Self, Fault> {
        let pool = context.pool_of(volume)?;
        let bitmaps = match domain {
            Some(domain) => context.libvirt.bitmaps(domain, &pool.source_of(volume))?,
            None => pool.bitmaps(volume)?,
        };
        let sound_bitmaps =
            bitmaps.into_iter().filter(|bitmap| bitmap.is_sound).map(|bitmap| bitmap.name).collect();
        Ok(Self { volume, pool, domain, sound_bitmaps })
    }

    fn having<'b>(&self, bitmap: Option<&'b str>) -> Option<&'b str> {
        bitmap.filter(|bitmap| self.sound_bitmaps.iter().any(|own| own == bitmap))
    }

    fn remove_bitmaps(&self, context: &Context, is_meant: impl Fn(&Bitmap) -> bool) -> Result<(), Fault> {
        match self.domain {
            Some(domain) => {
                context.libvirt.remove_bitmaps(domain, &self.pool.source_of(self.volume), is_meant)
            }
            None => self.pool.remove_bitmaps(self.volume, is_meant),
        }
    }
}

pub(super) fn back_up(
    context: &Context,
    repository: &Repository,
    backup: &VmBackup,
) -> Result<BackupView, Fault> {
    let order = &context.brief.order;
    let writer = repository.writer().map_err(fault_of)?;
    if let Some(finished) = writer.made_by(order.job.id) {
        return Ok(finished);
    }
    let request = serde_json::from_str(backup.request.expose())
        .map_err(|_| Fault::lasting("the VM's spec cannot be read"))?;
    let domain = order.mark.map(|mark| (backup.vm, mark));
    let sources = order
        .volumes
        .iter()
        .map(|(volume, is_open)| Source::new(context, volume, domain.filter(|_| *is_open)));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let parent =
        writer.parent(&Vec::from_iter(sources.iter().flat_map(|source| source.sound_bitmaps.clone())));
    let since = parent.as_ref().map(|parent| parent.bitmap.as_str());
    let bitmap = Bitmap::new_name(order.job.repository.id);
    let is_outdated = |other: &Bitmap| {
        let is_of_another =
            backup.repositories.iter().any(|id| *id != order.job.repository.id && other.is_for(*id));
        other.name != bitmap && !(is_of_another && other.is_sound)
    };

    context.workspace.make(context.account)?;
    let (open, closed): (Vec<_>, Vec<_>) = sources.iter().partition(|source| source.domain.is_some());
    let first = sources.first().map(|source| source.volume.id);
    let keeper = order.firmware.as_ref().and_then(|(_, keeper)| *keeper);
    let copy = || {
        let served = closed
            .iter()
            .map(|source| serve(context, source, since, &bitmap))
            .collect::<Result<Vec<_>, _>>()?;
        let freeze = domain.and_then(|(vm, mark)| Freeze::begin(&context.libvirt, vm, mark.creation));
        let firmware = firmware_files(context, &sources)?;
        let exported = export(context, &open, since, &bitmap)?;
        let is_quiesced = freeze.is_some_and(Freeze::end);
        let origin = context.origin(&backup.stamp);
        open.iter().try_for_each(|source| source.remove_bitmaps(context, is_outdated))?;
        let connections =
            exported.into_iter().map(Arc::new).chain(served.iter().map(|served| served.nbd.clone()));
        let disks: Vec<_> = open
            .iter()
            .chain(&closed)
            .zip(connections)
            .map(|(source, nbd)| DiskToBackUp {
                volume: source.volume.name.clone(),
                creation: source.volume.creation,
                disk: Arc::new(Exported(nbd)),
                // A VM that is made from the backup looks beside its first volume, and this one beside its own.
                has_firmware: [first, keeper].contains(&Some(source.volume.id)),
            })
            .collect();
        let vm = VmToBackUp {
            id: backup.vm,
            name: &backup.name,
            request,
            inheritance: backup.inheritance.clone(),
            disks,
            firmware,
            is_quiesced,
        };
        writer.write_vm(&origin, vm, parent.as_ref(), &bitmap).map_err(fault_of)
    };
    let copied = copy();
    // If these fail, the agent clears the workspace, and the next backup removes the bitmaps.
    drop(context.workspace.clear(&context.libvirt));
    for source in &closed {
        drop(source.remove_bitmaps(context, is_outdated));
    }
    copied
}

/// The VM's UEFI variables and TPM state, by their names. They are in the VM's folder until it has started with them beside
/// a volume.
fn firmware_files(context: &Context, sources: &[Source<'_>]) -> Result<BTreeMap<String, Vec<u8>>, Fault> {
    let mut files = BTreeMap::new();
    let Some((folder, keeper)) = &context.brief.order.firmware else { return Ok(files) };
    let keeper = sources.iter().find(|source| Some(source.volume.id) == *keeper);
    let beside = keeper.map(|source| source.pool.firmware_state(source.volume));
    for state in [FirmwareState::in_vm_folder(folder.clone(), context.account)].into_iter().chain(beside) {
        for part in Part::ALL {
            files.extend(state.read(part.into())?.map(|bytes| (part.name().to_owned(), bytes)));
        }
    }
    Ok(files)
}

/// The new bitmap comes first. If a QEMU of another node writes before the disk is served, the bitmap only holds too much.
fn serve(context: &Context, source: &Source<'_>, since: Option<&str>, bitmap: &str) -> Result<Served, Fault> {
    source.pool.add_bitmap(source.volume, bitmap)?;
    source.pool.serve(source.volume, source.having(since), &context.workspace.path)
}

fn export(
    context: &Context,
    sources: &[&Source<'_>],
    since: Option<&str>,
    bitmap: &str,
) -> Result<Vec<Nbd>, Fault> {
    let Some(domain) = sources.first().and_then(|source| source.domain) else { return Ok(Vec::new()) };
    context.workspace.check_room()?;
    context.monitor.check().map_err(fault_of)?;
    let disk = |source: &&Source<'_>| BackupDisk {
        source: source.pool.source_of(source.volume),
        scratch: context.workspace.scratch(source.volume.id),
        is_incremental: source.having(since).is_some(),
    };
    context.libvirt.begin_backup(domain, &Vec::from_iter(sources.iter().map(disk)), since, bitmap)
}
