//! Makes a backup. Its snapshot is written last, and only if every block has been stored, so a backup that is listed is whole.

mod files;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hostler_api::wire::{BackupView, Manifest, ManifestDisk};
use hostler_model::jobs::Stamp;
use hostler_model::kinds::Image;
use hostler_model::value::{ByteSize, Creation, Id, Name};
use rustic_core::jiff::Timestamp;
use rustic_core::jiff::tz::TimeZone;
use rustic_core::repofile::SnapshotFile;
use rustic_core::{BackupOptions, IndexedIdsStatus};

use crate::catalog::{Backup, Catalog, OF_CLUSTER, OURS, tag, tag_of};
use crate::error::{Error, Result};
use crate::layout;
use crate::lock::Lock;
use crate::repository::Repository;
use files::Files;

/// A disk as it was at one instant. Ranges are in bytes and in order, and each is widened to whole blocks.
pub trait Disk: Send + Sync {
    fn size(&self) -> u64;

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Where it may hold anything but zeros.
    fn data(&self) -> io::Result<Vec<Range<u64>>>;

    /// Where it may differ from the parent backup. `None` if that is not known.
    fn changes(&self) -> io::Result<Option<Vec<Range<u64>>>>;
}

pub struct DiskToBackUp {
    pub volume: Name,
    pub creation: Creation,
    pub disk: Arc<dyn Disk>,
    /// A restore puts the VM's firmware state beside it.
    pub has_firmware: bool,
}

/// A VM as it was at one instant.
pub struct VmToBackUp<'a> {
    pub id: Id,
    pub name: &'a Name,
    /// A request file that states it.
    pub request: serde_json::Value,
    pub inheritance: Option<hostler_model::adoption::Inheritance>,
    pub disks: Vec<DiskToBackUp>,
    /// The files of its UEFI variables and its TPM state, by name.
    pub firmware: BTreeMap<String, Vec<u8>>,
    /// Its guest had frozen its file systems.
    pub is_quiesced: bool,
}

/// The job that a backup comes from.
pub struct Origin<'a> {
    pub job: Id,
    pub stamp: &'a Stamp,
    /// How long after `stamp.assigned_at` the backup's instant was.
    pub delay_seconds: u64,
}

/// An earlier backup, since which a dirty bitmap has recorded every write.
pub struct Parent {
    pub bitmap: String,
    backup: Backup,
}

/// It holds a shared lock, and has loaded all that it needs. So the disks need to be held still only from here on.
pub struct Writer<'a> {
    repository: &'a Repository,
    indexed: Arc<rustic_core::Repository<IndexedIdsStatus>>,
    catalog: Catalog,
    lock: Lock,
}

impl Repository {
    pub fn writer(&self) -> Result<Writer<'_>> {
        let lock = self.share()?;
        self.monitor().begin("reading the repository's index", 0);
        // The index is loaded last, so that it has the blocks of every backup in the catalog.
        let catalog = self.catalog()?;
        let indexed = self.monitor().explain("the repository's index", self.again()?.to_indexed_ids())?;
        Ok(Writer { repository: self, indexed: Arc::new(indexed), catalog, lock })
    }
}

impl DiskToBackUp {
    fn folder(&self) -> String {
        if Image::is_file_name(self.volume.as_str()) {
            self.volume.to_string()
        } else {
            self.creation.to_string()
        }
    }
}

impl Writer<'_> {
    /// The backup that an earlier try at the same job has finished.
    pub fn made_by(&self, job: Id) -> Option<BackupView> {
        let mut backups = self.catalog.backups.iter();
        backups
            .find(|backup| tag_of(&backup.snapshot, tag::JOB) == Some(job))
            .map(|backup| backup.view.clone())
    }

    /// The newest backup that one of these bitmaps began at. A bitmap whose backup failed or was deleted matches none.
    pub fn parent(&self, bitmaps: &[String]) -> Option<Parent> {
        self.catalog.backups.iter().rev().find_map(|backup| {
            let bitmap = tag_of(&backup.snapshot, tag::BITMAP).filter(|bitmap| bitmaps.contains(bitmap))?;
            Some(Parent { bitmap, backup: backup.clone() })
        })
    }

    /// `bitmap` is the dirty bitmap that has begun at the disks' instant.
    pub fn write_vm(
        self,
        origin: &Origin<'_>,
        VmToBackUp { id: vm, name, request, inheritance, disks, firmware, is_quiesced }: VmToBackUp<'_>,
        parent: Option<&Parent>,
        bitmap: &str,
    ) -> Result<BackupView> {
        let described = disks.iter().map(|disk| ManifestDisk {
            volume: disk.volume.clone(),
            folder: disk.folder(),
            size: ByteSize(disk.disk.size()),
            firmware: firmware.keys().filter(|_| disk.has_firmware).cloned().collect(),
        });
        let manifest = Manifest { format: layout::FORMAT, request, disks: described.collect(), inheritance };
        let manifest =
            serde_json::to_vec_pretty(&manifest).map_err(|error| Error::Stopped(error.to_string()))?;
        let parent = parent.map(|parent| &parent.backup.snapshot);
        let mut files = Files::new(
            self.indexed.clone(),
            self.repository.backend.monitor.clone(),
            parent.map(|parent| parent.tree),
        )?;
        files.add_file(layout::README, layout::README_TEXT.into());
        files.add_disks(&disks)?;
        files.add_firmware(&firmware)?;
        files.add_file(layout::MANIFEST, manifest);

        let mut snapshot = new_snapshot(origin, name.as_str());
        snapshot.tags.add(format!("{}={vm}", tag::VM_ID));
        snapshot.tags.add(format!("{}={bitmap}", tag::BITMAP));
        snapshot.tags.add(format!("{}={is_quiesced}", tag::QUIESCED));
        self.save(snapshot, &files, parent, disks.iter().map(|disk| disk.disk.size()).sum())
    }

    pub fn write_cluster(self, origin: &Origin<'_>, sealed: Vec<u8>) -> Result<BackupView> {
        let size = sealed.len() as u64;
        let mut files = Files::new(self.indexed.clone(), self.repository.backend.monitor.clone(), None)?;
        files.add_file(layout::CLUSTER, sealed);
        let mut snapshot = new_snapshot(origin, OF_CLUSTER);
        snapshot.tags.add(OF_CLUSTER.to_owned());
        self.save(snapshot, &files, None, size)
    }

    fn save(
        &self,
        snapshot: SnapshotFile,
        files: &Files,
        parent: Option<&SnapshotFile>,
        size: u64,
    ) -> Result<BackupView> {
        let Repository { backend, seal, .. } = self.repository;
        let mut options = BackupOptions::default();
        options.no_scan = true;
        options.parent_opts.force = parent.is_none();
        options.parent_opts.parents.extend(parent.map(|parent| parent.id.to_hex().to_string()));
        backend.monitor.begin("copying", files.bytes_to_read());
        backend.drops_snapshots.store(true, Ordering::SeqCst);
        let archived = self.indexed.archive(&options, files, snapshot, &[PathBuf::from("/")]);
        let mut snapshot = backend.monitor.explain("the repository", archived)?;
        backend.monitor.check()?;

        let summary = snapshot.summary.clone().unwrap_or_default();
        if (summary.total_files_processed, summary.total_bytes_processed) != files.totals() {
            return Err(Error::Stopped("internal error: not every block was stored".to_owned()));
        }
        let read = backend.monitor.progress().done;
        for (key, value) in [(tag::SIZE, size), (tag::READ, read), (tag::STORED, summary.data_added_packed)] {
            snapshot.tags.add(format!("{key}={value}"));
        }
        // A snapshot's id is the name of its file, and not a part of it.
        snapshot.id = Default::default();
        let (name, file) = seal.close(&snapshot)?;
        self.lock.check()?;
        backend.write(&format!("snapshots/{name}"), vec![file])?;
        let saved =
            name.parse().ok().and_then(|id| self.repository.as_backup(SnapshotFile { id, ..snapshot }));
        saved
            .map(|backup| backup.view)
            .ok_or_else(|| Error::Stopped("internal error: the backup lacks a tag".to_owned()))
    }
}

fn new_snapshot(origin: &Origin<'_>, hostname: &str) -> SnapshotFile {
    let Stamp { cluster, project, policy, project_of_policy, assigned_at, number } = origin.stamp;
    let time = Timestamp::from_second((assigned_at + origin.delay_seconds).cast_signed()).unwrap_or_default();
    let mut snapshot = SnapshotFile {
        time: time.to_zoned(TimeZone::UTC),
        hostname: hostname.to_owned(),
        program_version: format!("hostler {}", env!("CARGO_PKG_VERSION")),
        ..SnapshotFile::default()
    };
    snapshot.tags.add(OURS.to_owned());
    snapshot.tags.add(format!("{}={cluster}", tag::CLUSTER));
    snapshot.tags.add(format!("{}={}", tag::JOB, origin.job));
    snapshot.tags.add(format!("{}={number}", tag::NUMBER));
    for (key, project) in [(tag::PROJECT, project), (tag::POLICY_PROJECT, project_of_policy)] {
        if !project.is_default() {
            snapshot.tags.add(format!("{key}={project}"));
        }
    }
    if let Some(policy) = policy {
        snapshot.tags.add(format!("{}={policy}", tag::POLICY));
    }
    snapshot
}
