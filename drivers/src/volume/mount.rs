//! NFS mounts: making them, removing them, and checking that disks are safe on them.
//!
//! What is mounted is read from the kernel's table, which no dead server can hold up.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hostler_model::kinds::share::nfs;
use hostler_model::kinds::share::nfs::NFS_PORT;
use hostler_model::value::Id;
use ipnet::{IpNet, Ipv4Net};
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};

use crate::Fault;
use crate::digest::digest;

/// Outside the state folder, so that nobody who clears that away reaches into a share.
const MOUNTS: &str = "/run/hostler/shares";
pub const MOUNT_PROGRAM: &str = "/sbin/mount.nfs";
const MOUNT_DEADLINE: Duration = Duration::from_secs(30);
const RECOVER_LOST_LOCKS: &str = "/sys/module/nfs/parameters/recover_lost_locks";

/// An export, and where this node mounts it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    pub point: PathBuf,
    server: String,
    path: String,
    options: Vec<String>,
}

/// A line of the kernel's table.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mount {
    pub point: PathBuf,
    kind: String,
    options: String,
}

impl Export {
    pub fn new(share: Id, server: &str, path: &str, options: &[String]) -> Self {
        // A share that is given another URL must not be taken for mounted.
        let name = format!("{share}.{:016x}", digest(format!("{server}{path}").as_bytes()));
        Self {
            point: Path::new(MOUNTS).join(name),
            server: server.to_owned(),
            path: path.to_owned(),
            options: options.to_vec(),
        }
    }

    pub(super) fn is_mounted(&self) -> Result<bool, Fault> {
        Ok(Mount::holding(&self.point)?.is_some_and(|mount| mount.point == self.point))
    }

    /// `mount.nfs`'s source and options.
    fn arguments(&self) -> Result<(String, String), Fault> {
        let (host, port) = nfs::host_and_port(&self.server)
            .ok_or_else(|| Fault::lasting(format!("{} is not a server; correct `url`", self.server)))?;
        self.options.iter().try_for_each(|option| nfs::check_option(option)).map_err(Fault::lasting)?;
        let mut options = self.options.clone();
        // With `vers=4` it takes the highest minor version that the server has. Without `lookupcache`, a volume
        // that another node has just made would seem absent for a minute.
        for (default, keys) in
            [("vers=4", &["vers=", "nfsvers="][..]), ("lookupcache=positive", &["lookupcache="])]
        {
            if !options.iter().any(|option| keys.iter().any(|key| option.starts_with(key))) {
                options.push(default.to_owned());
            }
        }
        options.extend(port.map(|port| format!("port={port}")));
        Ok((format!("{host}:{}", self.path), options.join(",") + ",hard,fg,retry=0,nosuid,nodev,noexec"))
    }

    /// A NAT network gives way once it is seen to cover the server. Until then, a guest would answer in its place.
    fn check_route(&self) -> Result<(), Fault> {
        let host = nfs::host_and_port(&self.server).map_or("", |(host, _)| host.trim_matches(['[', ']']));
        let addresses: Vec<_> = (host, NFS_PORT).to_socket_addrs().into_iter().flatten().collect();
        let bridges = nix::ifaddrs::getifaddrs()
            .into_iter()
            .flatten()
            .filter(|link| link.interface_name.starts_with("hsb"));
        let mut subnets = bridges.filter_map(|bridge| {
            Ipv4Net::with_netmask(
                bridge.address?.as_sockaddr_in()?.ip(),
                bridge.netmask?.as_sockaddr_in()?.ip(),
            )
            .ok()
        });
        match subnets.find(|subnet| addresses.iter().any(|server| IpNet::V4(*subnet).contains(&server.ip())))
        {
            Some(subnet) => Err(Fault::passing(format!(
                "its server lies in the NAT subnet {}; choose another subnet",
                subnet.trunc()
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn mount(&self) -> Result<(), Fault> {
        if self.is_mounted()? {
            return Ok(());
        }
        let (source, options) = self.arguments()?;
        self.check_route()?;
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&self.point)
            .map_err(super::failed("create", &self.point))?;
        let mut command = Command::new(MOUNT_PROGRAM);
        run(command.arg(&source).arg(&self.point).args(["-o", &options]))
            .map_err(|fault| fault.of(format_args!("cannot mount {source}")))?;
        // What the server has agreed to may be less than was asked for.
        let checked = Mount::holding(&self.point)?.map_or(Ok(()), |mount| mount.check());
        checked.inspect_err(|_| drop(unmount(&self.point)))
    }
}

fn run(command: &mut Command) -> Result<(), Fault> {
    let spawned =
        command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Fault::lasting("there is no mount.nfs; install nfs-common"),
        _ => Fault::passing(error),
    })?;
    let deadline = Instant::now() + MOUNT_DEADLINE;
    let status = loop {
        match child.try_wait().map_err(Fault::passing)? {
            Some(status) => break status,
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            None => {
                drop(child.kill().and_then(|()| child.wait()));
                return Err(Fault::passing(format!(
                    "no answer in {} s; check the server, and the way to it",
                    MOUNT_DEADLINE.as_secs()
                )));
            }
        }
    };
    let mut said = String::new();
    drop(child.stderr.take().map(|mut stderr| stderr.read_to_string(&mut said)));
    if status.success() { Ok(()) } else { Err(refusal(&Fault::one_line(&said).replace("mount.nfs: ", ""))) }
}

fn refusal(said: &str) -> Fault {
    let remedies = [
        ("access denied", "export it to this node"),
        ("not permitted", "export it to this node"),
        ("No such file", "correct `url`, or export it to this node"),
        ("No such device", "this kernel has no NFS client; load the module nfsv4"),
        ("not supported", "turn on NFS 4.1 or later on the server"),
        ("incorrect mount option", "correct `options`"),
    ];
    match remedies.iter().find(|(sign, _)| said.contains(sign)) {
        Some((_, remedy)) => Fault::lasting(format!("{said}; {remedy}")),
        None => Fault::passing(format!("{said}; check the server, and the way to it")),
    }
}

impl Mount {
    /// The mount that a canonical path lies on.
    pub fn holding(path: &Path) -> Result<Option<Self>, Fault> {
        let table = Path::new("/proc/self/mounts");
        let table = fs::read(table).map_err(super::failed("read", table))?;
        Ok(Self::find(&String::from_utf8_lossy(&table), path))
    }

    fn find(table: &str, path: &Path) -> Option<Self> {
        let read = |line: &str| {
            let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let point = point.replace("\\040", " ").replace("\\134", "\\").into();
            Some(Self { point, kind: kind.to_owned(), options: options.to_owned() })
        };
        // Of several at one place, the last covers the others.
        let holders = table.lines().filter_map(read).filter(|mount| path.starts_with(&mount.point));
        holders.max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// Either its server keeps the locks, or it is this host's own disk, which others can reach only through this kernel.
    pub fn has_locks(&self) -> bool {
        "nfs nfs4 ceph gfs2 ext2 ext3 ext4 xfs btrfs zfs f2fs bcachefs tmpfs overlay"
            .split(' ')
            .any(|kind| kind == self.kind)
    }

    /// Whether QEMU's lock on a file here keeps other hosts off it.
    pub fn check(&self) -> Result<(), Fault> {
        self.check_with(&fs::read_to_string(RECOVER_LOST_LOCKS).unwrap_or_default())
    }

    fn check_with(&self, recover_lost_locks: &str) -> Result<(), Fault> {
        if !matches!(self.kind.as_str(), "nfs" | "nfs4") {
            return Ok(());
        }
        if let Some((option, hazard)) =
            self.options.split(',').find_map(|option| Some((option, nfs::hazard(option)?)))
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

/// Every place where Hostler has mounted a share, or begun to. This touches no share.
pub fn mount_points() -> Vec<PathBuf> {
    fs::read_dir(MOUNTS).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// The server of every NFS mount on the host, whoever mounted it. This touches no share.
pub fn nfs_servers() -> Vec<SocketAddr> {
    nfs_servers_in(&String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap_or_default()))
}

fn nfs_servers_in(table: &str) -> Vec<SocketAddr> {
    let server = |line: &str| {
        let [_, _, "nfs" | "nfs4", options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let value = |key: &str| options.split(',').find_map(|option| option.strip_prefix(key));
        let port = value("port=").and_then(|port| port.parse().ok()).filter(|port| *port > 0);
        Some(SocketAddr::new(value("addr=")?.parse::<IpAddr>().ok()?, port.unwrap_or(NFS_PORT)))
    };
    table.lines().filter_map(server).collect()
}

/// Fails, and changes nothing, while a file on the share is open.
pub fn unmount(point: &Path) -> Result<(), Fault> {
    match umount2(point, MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL) => fs::remove_dir(point),
        Err(error) => Err(error.into()),
    }
    .map_err(super::failed("unmount", point))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_hard_whatever_else_is_asked() {
        let arguments = |server, options: &[&str]| {
            let options: Vec<_> = options.iter().map(ToString::to_string).collect();
            Export::new(Id::from_random(1), server, "/a b", &options)
                .arguments()
                .map(|(source, options)| source + " " + &options)
        };
        let fixed = "hard,fg,retry=0,nosuid,nodev,noexec";
        assert_eq!(arguments("nas", &[]), Ok(format!("nas:/a b vers=4,lookupcache=positive,{fixed}")));
        assert_eq!(
            arguments("[fd00::1]:2050", &["nfsvers=4.1"]),
            Ok(format!("[fd00::1]:/a b nfsvers=4.1,lookupcache=positive,port=2050,{fixed}"))
        );
        assert!(arguments("nas", &["soft"]).unwrap_err().lasting);
    }

    #[test]
    fn the_table_names_the_server_of_each_nfs_mount() {
        let table = "nas:/a /mnt/a nfs4 rw,clientaddr=192.0.2.11,addr=192.0.2.50 0 0\n\
            nas:/b /mnt/b nfs rw,port=2050,addr=fd00::1 0 0\n//nas/c /mnt/c cifs rw,addr=192.0.2.51 0 0\n";
        assert_eq!(format!("{:?}", nfs_servers_in(table)), "[192.0.2.50:2049, [fd00::1]:2050]");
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
            let fault = Mount::find(table, path.as_ref()).unwrap().check_with(recovers).err();
            assert_eq!(fault.is_some(), cause.is_some(), "{path}: {fault:?}");
            assert!(fault.zip(cause).is_none_or(|(fault, cause)| fault.message.contains(cause)), "{path}");
        }
    }
}
