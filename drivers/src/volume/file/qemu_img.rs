//! Runs `qemu-img`, as QEMU's own user.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use super::{Folder, is_locked};
use crate::Fault;

impl Folder {
    pub(super) fn qemu_img<const N: usize>(&self, arguments: [&str; N]) -> Command {
        let mut command = self.account.command("qemu-img");
        command.args(arguments).stdin(Stdio::null());
        command
    }

    /// Runs a command that works on `file`, and returns what it has printed.
    pub(super) fn run_on(&self, file: &Path, command: &mut Command) -> Result<Vec<u8>, Fault> {
        // `qemu-img` has one exit status for every failure. So the lock is asked for, both before and after it runs.
        let is_locked = || self.account.act(|| is_locked(file));
        let was_locked = is_locked();
        let output = output_of(command)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = Fault::one_line(&String::from_utf8_lossy(&output.stderr));
        Err(match output.status.code() {
            None => Fault::passing(format!("qemu-img ended with {}", output.status)),
            Some(_) if was_locked || is_locked() => Fault::locked(said),
            Some(_) => Fault::lasting(said),
        })
    }
}

pub fn output_of(command: &mut Command) -> Result<Output, Fault> {
    command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Fault::lasting("cannot run qemu-img; install qemu-utils"),
        _ => Fault::passing(format!("cannot run qemu-img: {error}")),
    })
}
