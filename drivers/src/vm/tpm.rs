//! Runs `swtpm`, which emulates one guest's TPM.
//!
//! libvirt's own emulator keeps its state on the node, so Hostler starts one that keeps it in any file. It runs as QEMU's
//! user, outlives the agent, and ends with its QEMU.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use hostler_model::value::Id;
use nix::unistd::User;

use super::Sockets;
use crate::Fault;
use crate::volume::Account;

const PROGRAM: &str = "swtpm";
const SOCKET_PREFIX: &str = "tpm";
/// The command of swtpm's control channel that ends it.
const SHUT_DOWN: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn socket_of(vm: Id) -> PathBuf {
    Sockets::path(SOCKET_PREFIX, vm)
}

/// Outside the agent's unit, a restart of the agent leaves it alone. At a shutdown of the host, it stops after its guest.
fn command() -> Command {
    if !Path::new("/run/systemd/system").exists() {
        return Command::new(PROGRAM);
    }
    let mut command = Command::new("systemd-run");
    command.args([
        "--scope",
        "--quiet",
        "--collect",
        "--slice=machine.slice",
        "--description=TPM of a Hostler VM",
    ]);
    command.args([
        "--property=Before=virt-guest-shutdown.target",
        "--property=After=remote-fs.target",
        PROGRAM,
    ]);
    command
}

/// Starts an emulator for the VM's next QEMU. It opens `state` once, when that QEMU first uses it.
pub fn start(vm: Id, state: &Path, account: Account) -> Result<(), Fault> {
    stop(vm);
    Sockets::make_folder(account)?;
    super::apparmor::admit_swtpm()?;
    let user = User::from_uid(account.uid)
        .ok()
        .flatten()
        .ok_or_else(|| Fault::lasting("QEMU's user has no name"))?;
    // swtpm splits its options at commas, and has no escape for one.
    let state = state.to_str().filter(|state| !state.contains(',')).ok_or_else(|| {
        Fault::lasting(format!(
            "swtpm cannot use {}, which holds a comma; use a path without one",
            state.display()
        ))
    })?;
    let control = format!(
        "type=unixio,path={},mode=0600,uid={},gid={}",
        socket_of(vm).display(),
        account.uid,
        account.gid
    );
    let mut command = command();
    command.args(["socket", "--tpm2", "--daemon", "--terminate", "--runas", &user.name, "--ctrl", &control]);
    command.arg("--tpmstate").arg(format!("backend-uri=file://{state},mode=0600"));
    let ran = command.current_dir("/").stdin(Stdio::null()).output();
    let ran =
        ran.map_err(|error| Fault::lasting(format!("cannot run swtpm: {error}; install swtpm-tools")))?;
    if !ran.status.success() {
        return Err(Fault::passing(format!(
            "swtpm has failed: {}",
            Fault::one_line(&String::from_utf8_lossy(&ran.stderr))
        )));
    }
    Ok(())
}

/// An emulator serves one client at a time. So one that a QEMU is using hears this only when that QEMU has ended.
fn ask_to_end(socket: &Path) -> std::io::Result<UnixStream> {
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(&SHUT_DOWN.to_be_bytes()).map(|()| stream)
}

/// Ends the VM's emulator, if no QEMU is using it.
pub fn stop(vm: Id) {
    let socket = socket_of(vm);
    if let Ok(mut stream) = ask_to_end(&socket) {
        // It removes its socket as it ends, and must not remove that of its successor.
        drop(stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read_to_end(&mut Vec::new())));
    }
    drop(std::fs::remove_file(socket));
}

/// Ends every emulator that no QEMU is using.
pub fn stop_unused() {
    for entry in std::fs::read_dir(Sockets::FOLDER).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(SOCKET_PREFIX.as_bytes()) {
            drop(ask_to_end(&entry.path()));
        }
    }
}
