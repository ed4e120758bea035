//! Edits what libvirt's daemon has saved of a running domain, and restarts the daemon so that it loads that. Guests outlive
//! the restart. This is the last resort, for states that the daemon is left in when it dies and that no call ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Where the system's daemon keeps each domain's status.
pub(super) const STATUSES: &str = "/run/libvirt/qemu";
/// The daemon writes its process id here before it loads any status.
pub(super) const DAEMON_FILE: &str = "driver.pid";
const DAEMONS: [&str; 2] = ["libvirtd", "virtqemud"];

pub(super) fn status_file(statuses: impl AsRef<Path>, domain: &str) -> PathBuf {
    statuses.as_ref().join(format!("{domain}.xml"))
}

pub(super) fn rewrite_status(file: &Path, status: &str) -> Result<(), String> {
    // The copy keeps the mode, as a status holds the VNC password.
    let draft = file.with_extension("draft");
    fs::copy(file, &draft)
        .and_then(|_| fs::write(&draft, status))
        .and_then(|()| fs::rename(&draft, file))
        .map_err(|error| format!("cannot write {}: {error}", file.display()))
}

pub(super) fn restart() -> Result<(), String> {
    let daemon = || {
        let pid: i32 = fs::read_to_string(Path::new(STATUSES).join(DAEMON_FILE)).ok()?.trim().parse().ok()?;
        let program = procfs::process::Process::new(pid).ok()?.stat().ok()?.comm;
        Some((Pid::from_raw(pid), DAEMONS.into_iter().find(|name| *name == program)?))
    };
    let (pid, name) = daemon().ok_or("libvirt's daemon was not found; restart it")?;
    if !Path::new("/run/systemd/system").exists() {
        // Whatever started it again after it died does so once more.
        return kill(pid, Signal::SIGTERM).map_err(|error| format!("cannot stop {name}: {error}"));
    }
    match Command::new("systemctl").args(["try-restart", &format!("{name}.service")]).output() {
        Ok(ran) if ran.status.success() => Ok(()),
        Ok(ran) => Err(String::from_utf8_lossy(&ran.stderr).into_owned()),
        Err(error) => Err(format!("cannot run systemctl: {error}")),
    }
}
