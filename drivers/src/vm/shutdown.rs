//! Tells a guest's own shutdown from every other end of its domain.
//!
//! A transient domain leaves nothing behind but its log, which says whether the guest powered off. It does not say
//! whether Hostler had pressed the power button first, so each of Hostler's domains also has a note under `/run`. That
//! outlasts the agent, and not the host: after a reboot no cause is known, and every guest is started again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use super::{DOMAIN_LOGS, Domain, Mark, names};

const NOTES: &str = "/run/hostler/domains";
/// The lines that tell how a run has ended are among a log's last.
const LOG_TAIL_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    Running(Mark),
    /// Hostler has pressed the power button.
    AskedToShutDown,
    /// The guest has shut itself down.
    ShutDown(Mark),
}

fn path_of(vm: Id) -> PathBuf {
    Path::new(NOTES).join(vm.to_string())
}

/// A note that cannot be written is taken away, since without one the guest is only started again.
pub(super) fn write(vm: Id, note: Note) {
    let write = || {
        fs::create_dir_all(NOTES)?;
        fs::write(path_of(vm), serde_json::to_vec(&note)?)
    };
    if let Err(error) = write() {
        tracing::warn!("cannot write {}: {error}", path_of(vm).display());
        forget(vm);
    }
}

pub(super) fn forget(vm: Id) {
    drop(fs::remove_file(path_of(vm)));
}

pub(super) fn read_notes() -> BTreeMap<Id, Note> {
    let read = |entry: fs::DirEntry| {
        let note = serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()?;
        Some((entry.file_name().to_str()?.parse().ok()?, note))
    };
    fs::read_dir(NOTES).into_iter().flatten().flatten().filter_map(read).collect()
}

/// Brings the notes up to date, and returns the guests that have shut themselves down. `notes` must have been read
/// before `running` was listed.
pub(super) fn reconcile(mut notes: BTreeMap<Id, Note>, running: &[Domain]) -> BTreeMap<Id, Mark> {
    for domain in running {
        match (notes.remove(&domain.id), domain.mark) {
            // It has arrived from another host, or was started by an earlier release.
            (None, Some(mark)) => drop(create(domain.id, Note::Running(mark))),
            (Some(Note::Running(noted) | Note::ShutDown(noted)), Some(mark)) if noted != mark => {
                write(domain.id, Note::Running(mark));
            }
            _ => {}
        }
    }
    let mut shut_down = BTreeMap::new();
    for (vm, note) in notes {
        match note {
            Note::ShutDown(mark) => {
                shut_down.insert(vm, mark);
            }
            // The button may have been pressed since the notes were read.
            Note::Running(mark)
                if is_noted_running(vm) && log_tail(vm).is_ok_and(|log| guest_powered_off(&log)) =>
            {
                write(vm, Note::ShutDown(mark));
                shut_down.insert(vm, mark);
            }
            Note::Running(_) | Note::AskedToShutDown => forget(vm),
        }
    }
    shut_down
}

fn is_noted_running(vm: Id) -> bool {
    fs::read(path_of(vm)).is_ok_and(|bytes| matches!(serde_json::from_slice(&bytes), Ok(Note::Running(_))))
}

/// Leaves alone a note that has been written meanwhile.
fn create(vm: Id, note: Note) -> io::Result<()> {
    fs::create_dir_all(NOTES)?;
    File::create_new(path_of(vm))?.write_all(&serde_json::to_vec(&note)?)
}

fn log_tail(vm: Id) -> io::Result<String> {
    let mut log = File::open(Path::new(DOMAIN_LOGS).join(format!("{}.log", names::current(vm))))?;
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    let mut tail = Vec::new();
    log.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).into_owned())
}

/// When a guest powers off, libvirt ends QEMU with SIGTERM and gives the reason `shutdown`. It gives the same reason
/// when anything else sends that signal, so the sender decides.
fn guest_powered_off(log: &str) -> bool {
    let last_run = log.rsplit("starting up libvirt").next().unwrap_or_default();
    let is_from_libvirt = |line: &str| line.ends_with("libvirtd)") || line.ends_with("virtqemud)");
    last_run.lines().any(|line| line.ends_with("shutting down, reason=shutdown"))
        && last_run.lines().filter(|line| line.contains("terminating on signal")).all(is_from_libvirt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_poweroff_that_libvirt_completed_is_the_guests_own() {
        let run = |sender: &str, reason: &str| {
            format!(
                "0: starting up libvirt version: 9\nqemu: terminating on signal 15 from pid 7 ({sender})\n1: shutting down, reason={reason}\n"
            )
        };
        let own = run("/usr/sbin/libvirtd", "shutdown");
        for (log, is_own) in [
            (own.clone(), true),
            (run("/usr/sbin/virtqemud", "shutdown"), true),
            (run("/sbin/init", "shutdown"), false),
            (run("<unknown process>", "shutdown"), false),
            (run("/usr/sbin/libvirtd", "destroyed"), false),
            (run("/usr/sbin/libvirtd", "migrated"), false),
            (own + "2: starting up libvirt version: 9\n3: shutting down, reason=crashed\n", false),
            (String::new(), false),
        ] {
            assert_eq!(guest_powered_off(&log), is_own, "{log}");
        }
    }
}
