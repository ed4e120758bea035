//! What `volume import` refuses before it sends anything.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::scheduler::Scheduler;
use crate::support::{Ran, run};

fn import(scheduler: &Scheduler, file: &Path) -> Ran {
    scheduler.terminal.run(&["volume", "import", "disk", file.to_str().unwrap()])
}

fn make(scheduler: &Scheduler, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(scheduler.folder.path()), b"").ok();
}

#[test]
fn a_disk_that_was_cut_short_is_refused_as_damaged() {
    let scheduler = Scheduler::start();
    make(
        &scheduler,
        "head -c 4M /dev/urandom >raw; qemu-img convert -f raw -O qcow2 raw whole
         head -c 1M whole >early; head -c -4096 whole >late",
    );
    // One partition, from sector 2048 to 8 MiB, in a file of 2 MiB.
    let mut partitioned = vec![0; 2 << 20];
    partitioned[446..462].copy_from_slice(&[0x80, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 0x38, 0, 0]);
    partitioned[510..512].copy_from_slice(&[0x55, 0xaa]);
    fs::write(scheduler.folder.path().join("partitioned"), partitioned).unwrap();
    for name in ["early", "late", "partitioned"] {
        import(&scheduler, &scheduler.folder.path().join(name)).fails(2, "is damaged");
    }
    assert!(scheduler.terminal.list("volumes").is_empty());
}

#[test]
fn what_is_plainly_no_disk_is_refused_by_its_kind() {
    let scheduler = Scheduler::start();
    let padded = |start: &[u8], length| [start, &vec![1; length - start.len()]].concat();
    for (bytes, kind) in [
        (padded(b"7z\xbc\xaf\x27\x1c", 4096), "7z"),
        (padded(b"BZh51AY&SY", 4096), "bzip2"),
        (padded(b"VMA\0", 4096), "VMA"),
        (b"<html><body><h1>404 Not Found</h1></body></html>\n".to_vec(), "HTML"),
        (padded(b"\n<!DOCTYPE html>", 1024), "HTML"),
        (b"{\"error\": \"access denied\"}".repeat(30), "text"),
        (padded(b"%PDF-1.7", 5000), ".pdf"),
        (padded(b"", 100), "only 100 bytes"),
    ] {
        let file = scheduler.folder.path().join("download");
        fs::write(&file, bytes).unwrap();
        import(&scheduler, &file).fails(2, kind);
    }
}

#[test]
fn a_disk_that_a_qemu_is_writing_to_is_refused() {
    let scheduler = Scheduler::start();
    for format in ["qcow2", "raw"] {
        make(&scheduler, &format!("qemu-img create -f {format} {format} 1M"));
        let file = scheduler.folder.path().join(format);
        let mut command = Command::new("qemu-io");
        let mut qemu = command
            .args(["-f", format])
            .arg(&file)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        // Its prompt comes once the file is open.
        qemu.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        import(&scheduler, &file).fails(2, "in use by a running VM");
        qemu.wait().unwrap();
        import(&scheduler, &file).fails(1, "has no place yet");
        scheduler.terminal.run(&["delete", "volume", "disk", "--yes"]).ok();
    }
}
