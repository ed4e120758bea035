//! The limits on every program that parses an image.

use std::fs::File;
use std::process::{Command, Output};

use hostler_model::value::ByteSize;
use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};

use crate::Fault;
use crate::volume::Account;
use crate::volume::file::output_of;

/// `qemu-img` has up to 64 threads, whose stacks count.
const QEMU_IMG_MEMORY: ByteSize = ByteSize::gib(2);
/// The programs and libraries that `qemu-img` needs.
const SYSTEM: [&str; 6] = ["/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/dev/urandom"];

/// The slowest decoder is several times as fast as this allows.
pub(super) fn cpu_seconds(size: ByteSize) -> u64 {
    60 + size.0 / ByteSize::mib(4).0
}

/// From now on, this thread and its children can open nothing but these, if the kernel has Landlock.
pub(super) fn restrict_thread(
    system: &[&str],
    readable: &[&File],
    writable: &[&File],
) -> Result<(), RulesetError> {
    let reading =
        readable.iter().map(|file| Ok::<_, RulesetError>(PathBeneath::new(*file, AccessFs::ReadFile)));
    let writing =
        writable.iter().map(|file| Ok(PathBeneath::new(*file, AccessFs::ReadFile | AccessFs::WriteFile)));
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V1))?
        .create()?
        .add_rules(path_beneath_rules(system, AccessFs::from_read(ABI::V1)))?
        .add_rules(reading.chain(writing))?
        .restrict_self()
        .map(drop)
}

/// `qemu-img`, within the limits for a disk of this size.
pub fn limited_qemu_img(account: Account, size: ByteSize) -> Command {
    let mut command = account.command("prlimit");
    command.args([format!("--data={}", QEMU_IMG_MEMORY.0), format!("--cpu={}", cpu_seconds(size))]);
    command.args(["--core=0", "qemu-img"]);
    command
}

/// Runs a command that has `image` as its input. QEMU's user owns every volume, so the command is kept from all but `output`.
pub fn run_confined(command: &mut Command, image: &File, output: Option<&File>) -> Result<Output, Fault> {
    command.stdin(image.try_clone().map_err(Fault::passing)?);
    let run = || {
        restrict_thread(&SYSTEM, &[image], output.as_slice()).map_err(Fault::passing)?;
        output_of(command)
    };
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|_| Err(Fault::passing("a thread has died")))
}
