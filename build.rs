//! Chooses the linker's options for the binary. Most of an agent's resident memory is pages of that file.

use std::process::Command;

/// The first release of glibc that can load packed relocations.
const PACKED_RELOCATIONS_SINCE: (u32, u32) = (2, 36);

fn glibc_version() -> Option<(u32, u32)> {
    let said =
        String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let (major, minor) = said.trim().strip_prefix("glibc ")?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_native = std::env::var_os("HOST") == std::env::var_os("TARGET");
    // Unpacked, the table of relocations is 1.5 MiB, which every process reads at its start and then holds.
    if is_native && glibc_version() >= Some(PACKED_RELOCATIONS_SINCE) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // The kernel maps 64 KiB around each function that runs, and an agent's functions lie all over the binary unless this
    // script gathers them. Some linkers that a user may have chosen cannot read it.
    let variable = |name| std::env::var(name).unwrap_or_default();
    let is_usual_linker =
        variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if is_usual_linker && variable("PROFILE") == "release" && variable("CARGO_CFG_TARGET_OS") == "linux" {
        println!("cargo::rerun-if-changed=agent-code.ld");
        println!("cargo::rustc-link-arg-bins=-T{}/agent-code.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
