//! A backup job that libvirtd died in while it was beginning or ending it.
//!
//! libvirt saves that a domain has such a job before it saves the job's description. A daemon that loads the one without
//! the other cannot abort the job, and refuses every later backup and migration of the domain. QEMU may also have begun to
//! copy into scratch files that libvirt knows nothing of.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use hostler_model::value::Id;
use serde_json::{Value, json};

use super::monitor::ask;
use super::{daemon, names};
use crate::Fault;

/// The extension of every scratch file.
pub const SCRATCH: &str = "scratch";
const HAS_JOB: &str = " async='backup'";
const HAS_NO_JOB: &str = " async='none'";
/// A job that is only being begun has no description either, but gets one sooner than this.
const BEGINNING: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

fn status_file(vm: Id) -> PathBuf {
    daemon::status_file(daemon::STATUSES, &names::current(vm))
}

/// The domain's status, if that has a backup job and no description of it.
fn orphaned_status(vm: Id) -> Option<String> {
    let status = std::fs::read_to_string(status_file(vm)).ok()?;
    (status.contains(HAS_JOB) && !status.contains("<domainbackup")).then_some(status)
}

/// For a domain of which libvirt describes no backup job. It fails while there is more to do, and is then to be repeated.
pub(super) fn clear(vm: Id, handle: &virt::domain::Domain) -> Result<(), Fault> {
    if orphaned_status(vm).is_none() {
        return if scratch_nodes(handle)?.is_empty() { Ok(()) } else { clear_qemu(handle) };
    }
    let deadline = Instant::now() + BEGINNING;
    while Instant::now() < deadline {
        std::thread::sleep(POLL);
        if orphaned_status(vm).is_none() {
            return Err(Fault::passing("libvirt was just beginning a backup job"));
        }
    }
    clear_qemu(handle)?;
    if let Some(status) = orphaned_status(vm) {
        tracing::warn!("restarting libvirt, which cannot otherwise end the backup job of vm {vm}");
        daemon::rewrite_status(&status_file(vm), &status.replacen(HAS_JOB, HAS_NO_JOB, 1))
            .and_then(|()| daemon::restart())
            .map_err(|error| {
                Fault::passing(format!("cannot end a backup job that libvirtd died in: {error}"))
            })?;
    }
    Err(Fault::passing("libvirt is being restarted, to end a backup job that it died in"))
}

/// QEMU's names for the layers of its scratch files, the upper ones first.
fn scratch_nodes(handle: &virt::domain::Domain) -> Result<Vec<Value>, Fault> {
    let nodes = ask(handle, "query-named-block-nodes", &json!({"flat": true}))?;
    // The name of a layer with a backing disk is a description in JSON, which holds the file's path.
    let is_scratch = |node: &&Value| {
        node["file"].as_str().is_some_and(|file| {
            file.replace('"', "\n").lines().any(|part| part.ends_with(&format!(".{SCRATCH}")))
        })
    };
    let mut nodes: Vec<_> = nodes.as_array().into_iter().flatten().filter(is_scratch).collect();
    nodes.retain(|node| node["drv"] == "qcow2" || node["drv"] == "file");
    nodes.sort_by_key(|node| node["drv"] == "file");
    Ok(nodes.into_iter().map(|node| node["node-name"].clone()).collect())
}

/// Each step fails if there is nothing for it to do, or if libvirt has just done it. So only the outcome counts.
fn clear_qemu(handle: &virt::domain::Domain) -> Result<(), Fault> {
    drop(ask(handle, "nbd-server-stop", &json!({})));
    let jobs = ask(handle, "query-jobs", &json!({}))?;
    for job in
        jobs.as_array().into_iter().flatten().filter(|job| job["type"] == "backup" || job["type"] == "create")
    {
        let step = if job["status"] == "concluded" { "job-dismiss" } else { "job-cancel" };
        drop(ask(handle, step, &json!({"id": job["id"]})));
    }
    for node in scratch_nodes(handle)? {
        drop(ask(handle, "blockdev-del", &json!({"node-name": node})));
    }
    if scratch_nodes(handle)?.is_empty() {
        Ok(())
    } else {
        Err(Fault::passing("its QEMU still has a scratch file open"))
    }
}
