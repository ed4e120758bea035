//! Mounts and unmounts the exports that shares name by URL.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::ToSocketAddrs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hostler_model::kinds::share::nfs;
use hostler_model::kinds::share::nfs::NFS_PORT;
use hostler_model::value::{Id, digest};
use ipnet::{IpNet, Ipv4Net};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

use crate::Fault;
use crate::volume::file::failed;
use crate::volume::mounts::Mount;

/// Outside the state folder, so that nobody who clears that away reaches into a share.
const MOUNTS: &str = "/run/hostler/shares";
const PRIVATE_MOUNT: &str = "/run/hostler/private";
pub const MOUNT_PROGRAM: &str = "/sbin/mount.nfs";
const MOUNT_DEADLINE: Duration = Duration::from_secs(30);

/// An export, and where this node mounts it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    pub point: PathBuf,
    server: String,
    path: String,
    options: Vec<String>,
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
        // With `vers=4` the client takes the highest minor version that the server has. Without `lookupcache`, a volume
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
            .map_err(failed("create", &self.point))?;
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

/// Mounts an export where only this process sees it, so that the mount ends with the process, however that ends. Call
/// it before any other thread is started. Returns the mount point.
pub fn mount_privately(server: &str, path: &str, options: &[String]) -> Result<PathBuf, Fault> {
    let fault = |error| Fault::passing(format!("cannot make a mount namespace: {error}"));
    unshare(CloneFlags::CLONE_NEWNS).map_err(fault)?;
    // A share that the agent unmounts must go from this namespace too.
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)
        .map_err(fault)?;
    let export = Export {
        point: PRIVATE_MOUNT.into(),
        server: server.to_owned(),
        path: path.to_owned(),
        options: options.to_vec(),
    };
    export.mount().map(|()| export.point)
}

/// Every place where Hostler has mounted a share, or begun to. This touches no share.
pub fn mount_points() -> Vec<PathBuf> {
    fs::read_dir(MOUNTS).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Fails, and changes nothing, while a file on the share is open.
pub fn unmount(point: &Path) -> Result<(), Fault> {
    match umount2(point, MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL) => fs::remove_dir(point),
        Err(error) => Err(error.into()),
    }
    .map_err(failed("unmount", point))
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
        assert!(arguments("nas", &["soft"]).unwrap_err().is_lasting());
    }
}
