//! Repositories in a lab, and `restic` as a second opinion on what they hold.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::lab::{Lab, request};
use crate::support::{files, run, until};

pub const PASSWORD: &str = "correct-horse";

pub struct Vault<'a> {
    pub lab: &'a Lab,
    /// Where the test sees the repository.
    pub folder: PathBuf,
}

impl<'a> Vault<'a> {
    /// The repository `vault`, in the folder that all the lab's hosts see.
    pub fn new(lab: &'a Lab) -> Self {
        Self::at(lab, "/run/lab/share/vault", lab.path("share/vault"))
    }

    pub fn at(lab: &'a Lab, on_nodes: &str, folder: PathBuf) -> Self {
        lab.realize(&request(
            "vault",
            &[&format!("{{type: repository, name: vault, path: {on_nodes}, password: {PASSWORD}}}")],
        ));
        Self { lab, folder }
    }

    #[track_caller]
    pub fn back_up(&self, vm: &str) -> Value {
        let jobs: Value = serde_json::from_str(
            &self.lab.run(&["backup", "create", vm, "--timeout", "3m", "-o", "json"]).ok(),
        )
        .unwrap();
        jobs[0]["backup"].clone()
    }

    #[track_caller]
    pub fn list(&self) -> Vec<Value> {
        serde_json::from_str(&self.lab.run(&["backup", "list", "-o", "json"]).ok()).unwrap()
    }

    pub fn open_jobs(&self) -> Vec<Value> {
        let jobs: Vec<Value> =
            serde_json::from_str(&self.lab.run(&["backup", "jobs", "-o", "json"]).ok()).unwrap();
        jobs.into_iter().filter(|job| job["phase"] == "Pending" || job["phase"] == "Running").collect()
    }

    #[track_caller]
    pub fn restic(&self, script: &str, folder: &Path) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(folder)
            .env("RESTIC_CACHE_DIR", self.lab.path("restic-cache"));
        run(command.env("RESTIC_REPOSITORY", &self.folder).env("RESTIC_PASSWORD", PASSWORD), b"").ok()
    }

    /// The disks of a backup, by the commands that the manual gives.
    pub fn disks_by_restic(&self, backup: &Value, volumes: &[&str]) -> Vec<Vec<u8>> {
        let manual = include_str!("../../docs/how-to/vm-backups.md");
        let assemble = &manual[manual.find("truncate -s").unwrap()..];
        let assemble = &assemble[..assemble.find("```").unwrap()];
        let out = tempfile::tempdir().unwrap();
        self.restic(&format!("restic restore {} --target .", backup["id"]), out.path());
        let disk = |volume: &&str| {
            let folder = out.path().join("disks").join(volume);
            self.restic(assemble, &folder);
            std::fs::read(folder.join("disk.raw")).unwrap()
        };
        volumes.iter().map(disk).collect()
    }

    /// The bytes of a volume that no VM is running on.
    pub fn bytes_of(&self, volume: &str) -> Vec<u8> {
        let out = tempfile::tempdir().unwrap();
        self.lab.run(&["volume", "export", volume, out.path().join("disk.qcow2").to_str().unwrap()]).ok();
        self.restic("qemu-img convert -f qcow2 disk.qcow2 disk.raw", out.path());
        std::fs::read(out.path().join("disk.raw")).unwrap()
    }

    /// One disk of a backup, by Hostler's own restore.
    pub fn disk_by_hostler(&self, backup: &Value, volume: &str) -> Vec<u8> {
        let [vm, id] = ["vm", "id"].map(|field| backup[field].as_str().unwrap());
        self.lab.run(&["backup", "restore", vm, "--backup", id, "--volume", volume, "--as", "probe"]).ok();
        let bytes = self.bytes_of("probe");
        self.lab.run(&["delete", "volume", "probe", "--yes", "--now", "--wait"]).ok();
        bytes
    }

    /// Waits until neither the node nor the repository has anything left of a job.
    #[track_caller]
    pub fn until_tidy(&self, node: &str) {
        let look = "find /run/lab/host/state/jobs /run/lab/host/state/volumes /run/lab/share -mindepth 1 \\( -path '*/jobs/*' -o -name '*.part' \\) 2>/dev/null || :
            for vm in $(virsh list --name); do virsh backup-dumpxml $vm 2>/dev/null || virsh checkpoint-list --name $vm; done
            ls -l /proc/[0-9]*/fd 2>/dev/null | grep '[.]scratch' || :
            grep -laE '^(qemu-nb[d]|hostler.agent-worke[r])' /proc/[0-9]*/cmdline 2>/dev/null || :";
        let mut last = String::new();
        until(&format!("{node} and the repository are tidy"), || {
            let in_repository = [files(&self.folder.join("locks")), files(&self.folder.join("tmp"))].concat();
            let left = self.lab.sh(node, look)
                + &in_repository.iter().map(|file| file.display().to_string()).collect::<String>();
            if left != last {
                eprintln!("left: {left}");
            }
            last = left;
            last.is_empty()
        });
    }
}

/// Has the QEMU of a VM that boots nothing write so many MiB of new noise to the start of its first disk, and returns them.
pub fn write_noise(lab: &Lab, vm: &str, mib: usize) -> Vec<u8> {
    let (node, id) = (lab.field("vm", vm, "node"), lab.field("vm", vm, "id"));
    let volume = lab.field("volume", &format!("{vm}-disk0"), "id").replace('-', "");
    let io = format!(
        "virsh qemu-monitor-command {id} --hmp qemu-io -d /machine/peripheral/ua-disk-{volume}/virtio-backend"
    );
    lab.sh(&node, &format!("head -c {mib}M /dev/urandom >/run/lab/host/noise; {io} '\"write -s /run/lab/host/noise 0 {mib}M\"'; {io} flush"));
    std::fs::read(lab.path(&format!("{node}/noise"))).unwrap()
}
