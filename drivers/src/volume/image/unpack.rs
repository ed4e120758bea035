//! Unpacks a compressed or archived image in a child process, the *unpacker*. That has only its input and its output: it
//! runs as `nobody`, can open no file, and is limited in memory and time.

use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsFd;
use std::process::{Command, ExitCode};

use hostler_image::SparseWriter;
use hostler_model::value::ByteSize;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};

use super::confine::{cpu_seconds, restrict_thread};
use crate::Fault;
use crate::volume::file::room_for;

const NOBODY: u32 = 65_534;
const MEMORY: ByteSize = ByteSize::mib(512);
/// The exit status with which the unpacker blames the image. What it has printed then continues "the image …".
const REFUSED: u8 = 3;
const NO_ROOM: u8 = 4;

/// Fills `output` with the disk that is packed in `image`, unless that is larger than `size`.
pub(super) fn unpack(
    name: &dyn std::fmt::Display,
    image: &File,
    output: &File,
    size: ByteSize,
) -> Result<(), Fault> {
    let run = || {
        let mut command = Command::new("/proc/self/exe");
        command.args(["image-unpacker", &size.0.to_string()]).env_clear();
        command.stdin(image.try_clone()?).stdout(output.try_clone()?).output()
    };
    let ran = run().map_err(|error| Fault::passing(format!("cannot unpack the image {name}: {error}")))?;
    let said = Fault::one_line(&String::from_utf8_lossy(&ran.stderr));
    match ran.status.code().and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Ok(()),
        Some(REFUSED) => Err(Fault::lasting(format!("the image {name} {said}"))),
        Some(NO_ROOM) => {
            Err(Fault::lasting(format!("the node's disk has no room to unpack {name}; free some space")))
        }
        Some(_) => Err(Fault::passing(format!("cannot unpack the image {name}: {said}"))),
        None => Err(Fault::lasting(format!(
            "the image {name} takes too much memory or time to unpack; check where it came from"
        ))),
    }
}

fn give_up_privileges(size: ByteSize) -> io::Result<()> {
    let limits = [
        (Resource::RLIMIT_DATA, MEMORY.0),
        (Resource::RLIMIT_CPU, cpu_seconds(size)),
        (Resource::RLIMIT_CORE, 0),
    ];
    limits.into_iter().try_for_each(|(resource, most)| setrlimit(resource, most, most))?;
    if Uid::effective().is_root() {
        setgroups(&[])
            .and_then(|()| setgid(Gid::from_raw(NOBODY)))
            .and_then(|()| setuid(Uid::from_raw(NOBODY)))?;
    }
    // A change of the user clears this, so it comes afterwards.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    restrict_thread(&[], &[], &[]).map_err(io::Error::other)?;
    // It then has no number left for a socket either.
    Ok([Resource::RLIMIT_NPROC, Resource::RLIMIT_NOFILE]
        .into_iter()
        .try_for_each(|resource| setrlimit(resource, 0, 0))?)
}

/// The whole life of an unpacker.
pub fn run_unpacker(size: ByteSize) -> ExitCode {
    let run = || {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        give_up_privileges(size)?;
        input.rewind()?;
        let has_room = || room_for(&output).is_ok_and(|room| room.0 > 0);
        hostler_image::unpack(input, &mut SparseWriter::new(&output, &has_room), size)
    };
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    match error.kind() {
        ErrorKind::InvalidData => REFUSED.into(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => NO_ROOM.into(),
        _ => ExitCode::FAILURE,
    }
}
