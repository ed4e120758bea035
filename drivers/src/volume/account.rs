//! The account that QEMU runs as. It owns the volumes, and does all I/O on them: an export that squashes
//! root allows no other, and a hostile image then meets no privilege.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{Gid, Uid, User, setfsgid, setfsuid};

use crate::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
}

impl Account {
    pub fn named(name: &str) -> Result<Self, Fault> {
        match User::from_name(name) {
            Ok(Some(user)) => Ok(Self { uid: user.uid, gid: user.gid }),
            _ => Err(Fault::lasting(format!(
                "there is no user {name}; install libvirt-daemon-system, or set `qemu_user` in agent.toml"
            ))),
        }
    }

    /// Runs file operations with this account's rights. Only the calling thread is affected.
    pub(crate) fn act<T>(self, operations: impl FnOnce() -> T) -> T {
        struct Restore(Gid, Uid);
        impl Drop for Restore {
            fn drop(&mut self) {
                setfsuid(self.1);
                setfsgid(self.0);
            }
        }
        let _restore = Restore(setfsgid(self.gid), setfsuid(self.uid));
        operations()
    }

    pub(super) fn command(self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.uid(self.uid.as_raw()).gid(self.gid.as_raw()).current_dir("/").env("LC_ALL", "C");
        command
    }
}
