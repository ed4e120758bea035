//! A repository in a real folder, with disks in memory. Debian's `restic` is the judge of the format.
#![cfg(test)]

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use hostler_api::wire::BackupView;
use hostler_backup::{BLOCK, Disk, DiskToBackUp, Error, Monitor, Origin, Repository, Spared};
use hostler_model::jobs::{Choice, JobRepository, Stamp};
use hostler_model::kinds::{self, Keep, Place, ShareSource};
use hostler_model::value::{Creation, Id, ProjectName, Secret};
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

const MIB: usize = BLOCK as usize;
const PASSWORD: &str = "sesame";

#[derive(Clone)]
struct Memory {
    name: &'static str,
    creation: u64,
    bytes: Vec<u8>,
    /// The blocks that were written since the last backup.
    dirty: BTreeSet<u64>,
    is_broken: bool,
}

impl Memory {
    fn noise(name: &'static str, seed: u64, length: usize) -> Self {
        let mut bytes = vec![0; length];
        StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
        Self { name, creation: seed, bytes, dirty: BTreeSet::new(), is_broken: false }
    }

    fn fill(&mut self, range: Range<usize>, value: u8) {
        self.dirty.extend(range.start as u64 / BLOCK..(range.end as u64).div_ceil(BLOCK));
        self.bytes[range].fill(value);
    }

    fn ranges(&self, blocks: impl Iterator<Item = u64>) -> Vec<Range<u64>> {
        blocks.map(|block| block * BLOCK..self.size().min((block + 1) * BLOCK)).collect()
    }
}

impl Disk for Memory {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.is_broken && offset > 0 {
            return Err(io::Error::other("a bad sector"));
        }
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn data(&self) -> io::Result<Vec<Range<u64>>> {
        let zeros = vec![0; MIB];
        Ok(self.ranges(
            (0..)
                .zip(self.bytes.chunks(MIB))
                .filter(|(_, bytes)| **bytes != zeros[..bytes.len()])
                .map(|(block, _)| block),
        ))
    }

    fn changes(&self) -> io::Result<Option<Vec<Range<u64>>>> {
        Ok(Some(self.ranges(self.dirty.iter().copied())))
    }
}

struct Site {
    folder: tempfile::TempDir,
    repository: Repository,
    /// How many backups have been begun. Each names its bitmap for its number.
    count: u64,
}

fn open(path: &Path, password: &str, known: Option<String>) -> Result<Repository, Error> {
    let place = Place::Folder(ShareSource::Path(path.display().to_string()));
    let spec = kinds::Repository { place, password: Secret::new(password) };
    let job =
        JobRepository { id: Id::from_random(1), name: "vault".parse().unwrap(), spec, restic_id: known };
    Repository::open(&job, path.to_owned(), true, Id::from_random(2), Arc::new(Monitor::default()))
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            repository: open(&folder.path().join("repository"), PASSWORD, None).unwrap(),
            folder,
            count: 0,
        }
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join("repository").join(relative)
    }

    fn back_up(&mut self, disks: &mut [&mut Memory]) -> Result<BackupView, Error> {
        let writer = self.repository.writer()?;
        let parent = writer.parent(&[self.count.to_string()]);
        self.count += 1;
        let stamp = Stamp {
            project: Default::default(),
            project_of_policy: Default::default(),
            cluster: Id::from_random(3),
            policy: "nightly".parse().ok(),
            assigned_at: 1_000,
            number: self.count,
        };
        let origin = Origin { job: Id::from_random(self.count.into()), stamp: &stamp, delay_seconds: 0 };
        let take = |disk: &mut &mut Memory| {
            let taken = DiskToBackUp {
                volume: disk.name.parse().unwrap(),
                creation: Creation(disk.creation),
                disk: Arc::new(disk.clone()),
                has_firmware: false,
            };
            disk.dirty.clear();
            taken
        };
        let disks: Vec<_> = disks.iter_mut().map(take).collect();
        let vm = hostler_backup::VmToBackUp {
            inheritance: None,
            id: Id::from_random(4),
            name: &"web".parse().unwrap(),
            request: serde_json::json!({}),
            disks,
            firmware: Default::default(),
            is_quiesced: false,
        };
        writer.write_vm(&origin, vm, parent.as_ref(), &self.count.to_string())
    }

    fn restore(&self, backup: &BackupView, volume: &str) -> Result<Vec<u8>, Error> {
        let reader = self.repository.reader()?;
        let disk = reader.disk(&backup.id, &volume.parse().unwrap())?;
        let bytes = Mutex::new(vec![0; disk.size.0 as usize]);
        reader.copy(&disk, &|block, offset| {
            bytes.lock().unwrap()[offset as usize..][..block.len()].copy_from_slice(block);
            Ok(())
        })?;
        Ok(bytes.into_inner().unwrap())
    }

    fn ids(&self) -> Vec<String> {
        self.repository.list(&Choice::default()).unwrap().0.into_iter().map(|backup| backup.id).collect()
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.folder.path());
        command
            .env("RESTIC_REPOSITORY", self.path(""))
            .env("RESTIC_PASSWORD", PASSWORD)
            .env("RESTIC_CACHE_DIR", "cache");
        command
    }

    #[track_caller]
    fn sh(&self, script: &str) {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
    }

    fn packs(&self) -> Vec<PathBuf> {
        let below = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        below(self.path("data")).flat_map(below).collect()
    }

    /// Flips a bit in the middle of the largest pack that is not among `earlier`.
    fn damage_a_pack(&self, earlier: &[PathBuf]) {
        let packs = self.packs().into_iter().filter(|pack| !earlier.contains(pack));
        let pack = packs.max_by_key(|pack| pack.metadata().unwrap().len()).unwrap();
        let mut bytes = std::fs::read(&pack).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(pack, bytes).unwrap();
    }
}

#[test]
fn every_backup_of_a_chain_restores_exactly_and_reads_only_what_has_changed() {
    let (mut site, mut random) = (Site::new(), StdRng::seed_from_u64(7));
    let mut disk = Memory::noise("root", 1, 6 * MIB + 512);
    let mut chain = vec![(site.back_up(&mut [&mut disk]).unwrap(), disk.bytes.clone())];
    for _ in 0..12 {
        let start = random.random_range(0..disk.bytes.len());
        let is_growth = random.random_ratio(1, 4);
        if is_growth {
            disk.bytes.resize(disk.bytes.len() + random.random_range(1..2 * MIB), 0);
        } else {
            disk.fill(
                start..disk.bytes.len().min(start + random.random_range(1..3 * MIB)),
                random.random_range(0..2),
            );
        }
        let most = (disk.dirty.len() as u64 + u64::from(is_growth)) * BLOCK;
        let backup = site.back_up(&mut [&mut disk]).unwrap();
        assert!(backup.read_bytes <= most, "{backup:?}");
        chain.push((backup, disk.bytes.clone()));
    }
    assert_eq!(site.ids(), Vec::from_iter(chain.iter().map(|(backup, _)| backup.id.clone())));
    // Deleting a backup takes nothing from those that were built on it.
    site.repository.delete(&chain.remove(0).0.id).unwrap();
    site.repository.prune().unwrap();
    for (backup, bytes) in &chain {
        assert!(site.restore(backup, "root").unwrap() == *bytes, "{backup:?}");
    }
    site.sh("restic check --read-data");
}

#[test]
fn restic_alone_gets_a_disk_out_by_the_backups_own_readme() {
    let mut site = Site::new();
    let mut disk = Memory::noise("root", 1, 12 * MIB + 1024);
    disk.fill(MIB..8 * MIB, 0);
    site.back_up(&mut [&mut disk]).unwrap();
    site.sh("restic restore latest --host web --target out; cd out/disks/root; sed -n '/^truncate/,$p' ../../README | sh -e");
    assert!(std::fs::read(site.folder.path().join("out/disks/root/disk.raw")).unwrap() == disk.bytes);
}

#[test]
fn a_second_disk_with_the_same_data_stores_almost_nothing() {
    let mut site = Site::new();
    let first = site.back_up(&mut [&mut Memory::noise("a", 1, 4 * MIB)]).unwrap();
    let second = site.back_up(&mut [&mut Memory::noise("b", 1, 4 * MIB)]).unwrap();
    assert_eq!(second.read_bytes, 4 * BLOCK);
    assert!(second.stored_bytes * 100 < first.stored_bytes, "{second:?}");
}

#[test]
fn volumes_that_have_swapped_their_names_are_read_anew() {
    let mut site = Site::new();
    let (mut first, mut second) = (Memory::noise("a", 1, MIB), Memory::noise("b", 2, MIB));
    site.back_up(&mut [&mut first, &mut second]).unwrap();
    std::mem::swap(&mut first.name, &mut second.name);
    let backup = site.back_up(&mut [&mut first, &mut second]).unwrap();
    assert!(site.restore(&backup, "b").unwrap() == first.bytes);
}

#[test]
fn a_disk_that_cannot_be_read_leaves_no_backup_and_no_lock() {
    let mut site = Site::new();
    let error = site
        .back_up(&mut [&mut Memory { is_broken: true, ..Memory::noise("root", 1, 3 * MIB) }])
        .unwrap_err();
    assert!(error.to_string().contains("a bad sector"), "{error}");
    for folder in ["snapshots", "locks", "tmp"] {
        assert_eq!(std::fs::read_dir(site.path(folder)).unwrap().count(), 0, "{folder}");
    }
}

#[test]
fn a_damaged_block_fails_a_restore_and_the_backup_after_a_verification_mends_it() {
    let mut site = Site::new();
    let mut disk = Memory::noise("root", 1, 3 * MIB);
    let first = site.back_up(&mut [&mut disk]).unwrap();
    site.damage_a_pack(&[]);
    assert!(matches!(site.restore(&first, "root"), Err(Error::Damaged(_))));
    let (count, damaged) = site.repository.verify(&Choice::default()).unwrap();
    assert_eq!((count, &damaged[0].0), (1, &first.id));

    assert_eq!(site.back_up(&mut [&mut disk]).unwrap().read_bytes, BLOCK);
    assert_eq!(site.repository.verify(&Choice::default()).unwrap(), (2, Vec::new()));
    site.repository.prune().unwrap();
    assert!(site.restore(&first, "root").unwrap() == disk.bytes);
}

#[test]
fn retention_reads_the_backups_of_a_vm_whose_damage_is_still_in_the_index() {
    let mut site = Site::new();
    let good = site.back_up(&mut [&mut Memory::noise("root", 1, MIB)]).unwrap().id;
    let (earlier, mut disk) = (site.packs(), Memory::noise("root", 2, MIB));
    let damaged = [site.back_up(&mut [&mut disk]).unwrap().id];
    site.damage_a_pack(&earlier);
    let heir = site.back_up(&mut [&mut disk]).unwrap().id;
    let (keep, spared) = (Keep { last: 1, ..Keep::default() }, Spared { pinned: &[], damaged: &damaged });
    site.repository
        .retain((Id::from_random(3), ProjectName::DEFAULT, &"nightly".parse().unwrap()), keep, None, spared)
        .unwrap();
    assert_eq!(site.ids(), [good, heir]);
}

#[test]
fn retention_spares_the_last_good_backup_and_those_of_others() {
    let mut site = Site::new();
    let mut ids = Vec::from_iter(
        (1..3).map(|seed| site.back_up(&mut [&mut Memory::noise("root", seed, MIB)]).unwrap().id),
    );
    let earlier = site.packs();
    ids.push(site.back_up(&mut [&mut Memory::noise("root", 3, MIB)]).unwrap().id);
    site.damage_a_pack(&earlier);
    site.repository.verify(&Choice::default()).unwrap();
    let retain = |cluster, policy: &str| {
        site.repository
            .retain(
                (Id::from_random(cluster), ProjectName::DEFAULT, &policy.parse().unwrap()),
                Keep { last: 1, ..Keep::default() },
                None,
                Spared::default(),
            )
            .unwrap()
    };
    assert!(retain(9, "nightly").is_empty());
    assert!(retain(3, "weekly").is_empty());
    assert_eq!(retain(3, "nightly"), ids[..1]);
    assert_eq!(site.ids(), ids[1..]);
}

#[test]
fn neither_hostler_nor_restic_prunes_beside_a_backup() {
    let site = Site::new();
    let writer = site.repository.writer().unwrap();
    assert!(matches!(site.repository.prune(), Err(Error::Locked(_))));
    let pruned = site.shell("restic prune").output().unwrap();
    assert!(String::from_utf8_lossy(&pruned.stderr).contains("already locked"), "{pruned:?}");
    drop(writer);
    site.repository.prune().unwrap();
}

#[test]
fn no_prune_runs_beside_a_backup_of_restics_until_its_lock_is_abandoned() {
    let site = Site::new();
    let mut restic = site.shell("exec restic --quiet backup --stdin").stdin(Stdio::piped()).spawn().unwrap();
    site.sh("timeout 60 sh -c 'until ls repository/locks | grep -qx \"[0-9a-f]*\"; do sleep 0.05; done'");
    restic.kill().unwrap();
    restic.wait().unwrap();
    assert!(matches!(site.repository.prune(), Err(Error::Locked(_))));
    site.sh("touch -d '31 minutes ago' repository/locks/*");
    site.repository.prune().unwrap();
}

#[test]
fn a_place_is_initialised_only_once_and_opens_only_with_its_password() {
    let site = Site::new();
    let known = Some(site.repository.restic_id());
    assert_eq!(open(&site.path(""), "wrong", known.clone()).err(), Some(Error::WrongPassword));
    let unmounted = site.folder.path().join("unmounted");
    std::fs::create_dir(&unmounted).unwrap();
    assert!(matches!(open(&unmounted, PASSWORD, known), Err(Error::NotTheRepository(_))));
    assert_eq!(std::fs::read_dir(unmounted).unwrap().count(), 0);
}

fn striped_disk() -> Memory {
    let mut disk = Memory { bytes: vec![0; 3 * MIB + 512], ..Memory::noise("root", 1, 0) };
    disk.fill(100..MIB, 1);
    disk.fill(3 * MIB..3 * MIB + 512, 2);
    disk
}

#[test]
fn a_backup_of_format_1_restores_whole() {
    let mut site = Site::new();
    // Never edit it.
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/repository-v1");
    site.sh(&format!("rm -r repository; cp -r {fixture} repository"));
    site.repository = open(&site.path(""), PASSWORD, None).unwrap();
    let backups = site.repository.list(&Choice::default()).unwrap().0;
    assert_eq!((backups.len(), &backups[0].vm), (1, &"web".parse().ok()));
    assert!(site.restore(&backups[0], "root").unwrap() == striped_disk().bytes);
}
