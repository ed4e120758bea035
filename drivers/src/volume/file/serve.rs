//! Serves a volume's file over NBD with `qemu-nbd`, as QEMU's own user. That holds QEMU's lock for as long as it runs.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use hostler_model::assigned::Volume;
use nix::sys::socket::{setsockopt, sockopt};

use super::copy::snapshot_options;
use super::{Folder, failed};
use crate::{Fault, Nbd};

const POLL: Duration = Duration::from_millis(2);
const SOCKET_BUFFER: usize = 2 << 20;

/// Dropping it ends the server. So does the end of the thread that has started it.
pub struct Served {
    pub nbd: Arc<Nbd>,
    server: Server,
}

/// Dropping it ends the server.
pub struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

impl Server {
    fn last_words(&mut self) -> Fault {
        let mut said = String::new();
        drop(self.0.stderr.take().map(|mut stderr| stderr.read_to_string(&mut said)));
        Fault::passing(format!("qemu-nbd has failed: {}", Fault::one_line(&said)))
    }
}

impl Served {
    /// Returns once the server has written all and closed the file.
    pub(super) fn finish(mut self) -> Result<(), Fault> {
        self.nbd.finish().map_err(|error| Fault::passing(format!("cannot write the volume: {error}")))?;
        if self.server.0.wait().map_err(Fault::passing)?.success() {
            Ok(())
        } else {
            Err(self.server.last_words())
        }
    }
}

impl Folder {
    /// Serves a volume for reading. `workspace` is a folder in which QEMU's user may make a socket.
    pub fn serve(&self, volume: &Volume, bitmap: Option<&str>, workspace: &Path) -> Result<Served, Fault> {
        let path = self.path_of(volume);
        self.account.act(|| super::check_whole(&path))?;
        self.serve_file(&path, &["--read-only"], bitmap, workspace)
    }

    /// Serves a snapshot to the one socket that it returns, and takes no lock. The server ends when that socket closes.
    pub fn serve_snapshot(
        &self,
        volume: &Volume,
        name: &str,
        workspace: &Path,
    ) -> Result<(UnixStream, Server), Fault> {
        let mut command = self.account.command("qemu-nbd");
        start(command.arg("--read-only").args(snapshot_options(&self.path_of(volume), name)), workspace)
    }

    pub(super) fn serve_file(
        &self,
        file: &Path,
        options: &[&str],
        bitmap: Option<&str>,
        workspace: &Path,
    ) -> Result<Served, Fault> {
        let mut command = self.account.command("setpriv");
        command.args(["--pdeathsig", "KILL", "qemu-nbd", "--format=qcow2"]).args(options);
        command.args(bitmap.map(|name| format!("--bitmap={name}"))).arg(file);
        let (socket, mut server) = start(&mut command, workspace)?;
        match Nbd::open(socket, "", bitmap) {
            Ok(nbd) => Ok(Served { nbd: Arc::new(nbd), server }),
            Err(error) => {
                drop(server.0.kill());
                Err(server.last_words().of(error))
            }
        }
    }
}

/// Runs a `qemu-nbd` with a socket in `workspace`, and connects to that.
fn start(command: &mut Command, workspace: &Path) -> Result<(UnixStream, Server), Fault> {
    // The socket is reached through /proc, since its address holds only a short path.
    let name = format!("{}.sock", uuid::Uuid::new_v4().simple());
    let folder = File::open(workspace).map_err(failed("open", workspace))?;
    command
        .arg(format!("--socket=/proc/self/cwd/{name}"))
        .current_dir(workspace)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut server =
        Server(command.spawn().map_err(|error| Fault::passing(format!("cannot run qemu-nbd: {error}")))?);
    let socket = loop {
        match UnixStream::connect(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())) {
            Ok(socket) => break socket,
            Err(_) if server.0.try_wait().map_err(Fault::passing)?.is_some() => {
                return Err(server.last_words());
            }
            Err(_) => std::thread::sleep(POLL),
        }
    };
    // A whole block then fits in the socket, and the server is woken less often. Only root may ask for this much.
    let _ = setsockopt(&socket, sockopt::SndBufForce, &SOCKET_BUFFER);
    Ok((socket, server))
}
