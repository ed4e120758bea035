//! The host's mounts, and whether disks are safe on them.
//!
//! They are read from the kernel's table, which no dead server can hold up.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use hostler_model::kinds::share::nfs::{self, NFS_PORT};
use procfs::{FromBufRead, MountEntry};

use crate::Fault;

const TABLE: &str = "/proc/self/mounts";
const RECOVER_LOST_LOCKS: &str = "/sys/module/nfs/parameters/recover_lost_locks";

#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    pub point: PathBuf,
    kind: String,
    /// Each is `key` or `key=value`.
    options: Vec<String>,
}

/// `procfs::mounts` refuses the whole table if one mount point is not UTF-8.
fn all() -> Result<Vec<Mount>, Fault> {
    let table = fs::read(TABLE).map_err(|error| Fault::passing(format!("cannot read {TABLE}: {error}")))?;
    parse(&String::from_utf8_lossy(&table))
}

fn parse(table: &str) -> Result<Vec<Mount>, Fault> {
    let mount = |entry: MountEntry| {
        let spelt = |(key, value): (String, Option<String>)| {
            value.map_or(key.clone(), |value| format!("{key}={value}"))
        };
        let mut options: Vec<_> = entry.fs_mntops.into_iter().map(spelt).collect();
        options.sort();
        // procfs decodes every escape but that of a space.
        Mount { point: entry.fs_file.replace("\\040", " ").into(), kind: entry.fs_vfstype, options }
    };
    let entries = Vec::<MountEntry>::from_buf_read(table.as_bytes()).map_err(Fault::passing)?;
    Ok(entries.into_iter().map(mount).collect())
}

/// The server of every NFS mount on the host, whoever mounted it.
pub fn nfs_servers() -> Vec<SocketAddr> {
    all().unwrap_or_default().iter().filter_map(Mount::nfs_server).collect()
}

impl Mount {
    /// The mount that a canonical path lies on.
    pub fn holding(path: &Path) -> Result<Option<Self>, Fault> {
        Ok(Self::find(all()?, path))
    }

    fn find(mounts: Vec<Self>, path: &Path) -> Option<Self> {
        // Of several at one place, the last covers the others.
        let holders = mounts.into_iter().filter(|mount| path.starts_with(&mount.point));
        holders.max_by_key(|mount| mount.point.as_os_str().len())
    }

    fn is_nfs(&self) -> bool {
        matches!(self.kind.as_str(), "nfs" | "nfs4")
    }

    fn nfs_server(&self) -> Option<SocketAddr> {
        let value = |key: &str| self.options.iter().find_map(|option| option.strip_prefix(key));
        let address: IpAddr = value("addr=").filter(|_| self.is_nfs())?.parse().ok()?;
        let port = value("port=").and_then(|port| port.parse().ok()).filter(|port| *port > 0);
        Some(SocketAddr::new(address, port.unwrap_or(NFS_PORT)))
    }

    /// Whether every host sees the locks on its files. Either its server keeps them, or it is this host's own disk,
    /// which others can reach only through this kernel.
    pub fn has_locks(&self) -> bool {
        "nfs nfs4 ceph gfs2 ext2 ext3 ext4 xfs btrfs zfs f2fs bcachefs tmpfs overlay"
            .split(' ')
            .any(|kind| kind == self.kind)
    }

    /// Fails unless QEMU's lock on a file here keeps other hosts off it.
    pub fn check(&self) -> Result<(), Fault> {
        self.check_with(&fs::read_to_string(RECOVER_LOST_LOCKS).unwrap_or_default())
    }

    fn check_with(&self, recover_lost_locks: &str) -> Result<(), Fault> {
        if !self.is_nfs() {
            return Ok(());
        }
        if let Some((option, hazard)) =
            self.options.iter().find_map(|option| Some((option, nfs::hazard(option)?)))
        {
            return Err(Fault::lasting(format!(
                "{} is mounted with {option}, which {hazard}; it must be {}",
                self.point.display(),
                nfs::SAFE_MOUNT
            )));
        }
        if recover_lost_locks.trim() == "Y" {
            return Err(Fault::lasting(format!(
                "this host takes back NFS locks that it has lost, so two hosts could write one disk; write N to {RECOVER_LOST_LOCKS}"
            )));
        }
        Ok(())
    }
}

/// Fails if `/etc/fstab` has a file system for this path, or for a folder above it, that is not mounted.
pub fn check_mounted(path: &Path) -> Result<(), Fault> {
    let table = std::fs::read_to_string("/etc/fstab").unwrap_or_default();
    let lines = table.lines().filter(|line| !line.trim_start().starts_with('#'));
    let points =
        lines.filter_map(|line| Some(PathBuf::from(line.split_whitespace().nth(1)?.replace("\\040", " "))));
    for point in points.filter(|point| path.starts_with(point)) {
        // Looking into the folder lets an automounter mount it.
        drop(std::fs::read_dir(&point));
        let real = point.canonicalize().unwrap_or_else(|_| point.clone());
        if Mount::holding(&real)?.is_none_or(|mount| mount.point != real) {
            return Err(Fault::passing(format!(
                "{} is in /etc/fstab, and is not mounted; mount it",
                point.display()
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_names_the_server_of_each_nfs_mount() {
        let table = "nas:/a /mnt/a nfs4 rw,clientaddr=192.0.2.11,addr=192.0.2.50 0 0\n\
            nas:/b /mnt/b nfs rw,port=2050,addr=fd00::1 0 0\n//nas/c /mnt/c cifs rw,addr=192.0.2.51 0 0\n";
        let servers: Vec<_> = parse(table).unwrap().iter().filter_map(Mount::nfs_server).collect();
        assert_eq!(format!("{servers:?}"), "[192.0.2.50:2049, [fd00::1]:2050]");
    }

    #[test]
    fn disks_are_refused_a_mount_whose_locks_cannot_fence() {
        let table = "/dev/vda / ext4 rw 0 0\n\
            nas:/a /mnt/good nfs4 rw,vers=4.2,hard,local_lock=none 0 0\n\
            nas:/a /mnt/good/old nfs rw,vers=3,hard,local_lock=none 0 0\n\
            systemd-1 /mnt/my\\040nas autofs rw 0 0\n\
            nas:/a /mnt/my\\040nas nfs4 rw,vers=4.2,soft,local_lock=none 0 0\n";
        for (path, recovers, cause) in [
            ("/mnt/goodness", "Y\n", None),
            ("/mnt/good/vms", "N\n", None),
            ("/mnt/good/vms", "Y\n", Some("takes back NFS locks")),
            ("/mnt/good/old/vms", "N\n", Some("with vers=3")),
            ("/mnt/my nas/vms", "N\n", Some("with soft")),
        ] {
            let fault = Mount::find(parse(table).unwrap(), path.as_ref()).unwrap().check_with(recovers).err();
            assert_eq!(fault.is_some(), cause.is_some(), "{path}: {fault:?}");
            assert!(fault.zip(cause).is_none_or(|(fault, cause)| fault.message.contains(cause)), "{path}");
        }
    }
}
