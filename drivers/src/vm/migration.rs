//! Live migration over Unix sockets, which the caller relays to the other host. The guest arrives paused and held.
//!
//! Breaking the relays calls it off at any stage: libvirt then resumes the source, or leaves it paused, and never
//! ends it before the destination has confirmed the whole guest.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use hostler_model::assigned::Epoch;
use hostler_model::value::Id;
use quick_xml::escape::escape;
use roxmltree::{Document, Node};
use virt::connect::Connect;
use virt::domain::MigrateParameters;
use virt::sys;

use super::definition::drives::cache_mode;
use super::definition::held;
use super::domain::{attribute, child, is_held, is_seed};
use super::domain_hardware::{file_name, is_cdrom};
use super::pace::{Advice, Copied, Pace};
use super::{
    Connection, Libvirt, METADATA_NAMESPACE, Mark, RunState, describe, domain_name, fault, raw, read, source,
};
use crate::Fault;
use crate::volume::{Account, DiskSource};

const POLL: Duration = Duration::from_millis(250);

/// Where QEMU sends a guest on one host, and listens for it on the other.
#[derive(Clone, Debug)]
pub struct Sockets {
    pub memory: PathBuf,
    pub disks: PathBuf,
}

impl Sockets {
    pub const FOLDER: &str = "/run/libvirt/hostler";

    /// libvirt's AppArmor profile lets a QEMU use paths of this shape, with its own domain's name only.
    pub(super) fn path(prefix: &str, vm: Id) -> PathBuf {
        Path::new(Self::FOLDER).join(format!("{prefix}.tunnelmigrate.dest.{}", domain_name(vm)))
    }

    pub fn of(vm: Id, epoch: Epoch) -> Self {
        let path = |part| Self::path(&format!("{part}{:x}", epoch.0), vm);
        Self { memory: path('m'), disks: path('d') }
    }

    pub fn make_folder(account: Account) -> Result<(), Fault> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(Self::FOLDER);
        made.and_then(|()| lchown(Self::FOLDER, Some(account.uid.as_raw()), Some(account.gid.as_raw())))
            .map_err(|error| Fault::passing(format!("cannot make {}: {error}", Self::FOLDER)))
    }
}

/// A disk, as the destination has it.
#[derive(Clone, Debug)]
pub struct Relocated {
    pub source: DiskSource,
    pub direct_io: bool,
    /// It is blank there, and QEMU fills it. QEMU syncs the copy before the migration can succeed.
    pub is_mirrored: bool,
}

pub struct Departure {
    pub vm: Id,
    pub mark: Mark,
    /// The epoch that the destination will own the VM with.
    pub epoch: Epoch,
    /// Each disk, by its source on this host.
    pub disks: BTreeMap<DiskSource, Relocated>,
    /// The VM's folder, and the one that has its firmware state beside a volume, each here and there.
    pub folders: Vec<(PathBuf, PathBuf)>,
    /// The destination's copy of each CD-ROM, with its length, by its file name.
    pub cdroms: BTreeMap<String, (PathBuf, u64)>,
    /// The socket that leads to the destination's libvirtd.
    pub libvirt: PathBuf,
}

impl Libvirt {
    /// The socket of this host's libvirtd.
    pub fn socket(&self) -> PathBuf {
        let named = self.uri.split(['?', '&']).find_map(|part| part.strip_prefix("socket="));
        let modular = Some("/run/libvirt/virtqemud-sock").filter(|path| Path::new(path).exists());
        named.or(modular).unwrap_or("/run/libvirt/libvirt-sock").into()
    }

    /// Succeeds only when this host's QEMU is gone. `start_tpm` has the destination start an emulator for a guest that
    /// has a TPM. `progress` hears the bytes that are done, and the total.
    pub fn migrate(
        &self,
        departure: &Departure,
        start_tpm: &dyn Fn() -> Result<(), Fault>,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<(), Fault> {
        let failed = |error| fault("migrate it", &error);
        let connection = self.connect()?;
        let handle =
            virt::domain::Domain::lookup_by_uuid(&connection.connect, departure.vm.0).map_err(failed)?;
        let current = describe(&handle).map_err(failed)?.map(|(xml, state)| read(&xml, state)).transpose()?;
        let Some(domain) =
            current.filter(|domain| domain.mark == Some(departure.mark) && domain.state == RunState::Running)
        else {
            return Err(Fault::passing("it is not running any more"));
        };
        let xml = handle
            .get_xml_desc(sys::VIR_DOMAIN_XML_SECURE | sys::VIR_DOMAIN_XML_MIGRATABLE)
            .map_err(failed)?;
        let (xml, mirrored) = relocate(&xml, departure)?;
        let connect =
            Connect::open(Some(&format!("qemu+unix:///system?socket={}", departure.libvirt.display())));
        let connect = connect.map_err(|error| fault("reach the destination's libvirt", &error))?;
        let destination = Connection { connect, subscription: None };
        let (sockets, uri) =
            (Sockets::of(departure.vm, departure.epoch), |path: &Path| format!("unix://{}", path.display()));
        // libvirt calls a share unsafe unless it knows its file system. The claims have shown that both see one folder.
        let mut flags = sys::VIR_MIGRATE_PAUSED
            | sys::VIR_MIGRATE_AUTO_CONVERGE
            | sys::VIR_MIGRATE_ABORT_ON_ERROR
            | sys::VIR_MIGRATE_UNSAFE;
        flags |= if mirrored.is_empty() { 0 } else { sys::VIR_MIGRATE_NON_SHARED_DISK };
        flags |= if domain.hardware.must_pause_to_migrate { 0 } else { sys::VIR_MIGRATE_LIVE };
        let parameters = MigrateParameters {
            uri: Some(uri(&sockets.memory)),
            disks_uri: (!mirrored.is_empty()).then(|| uri(&sockets.disks)),
            migrate_disks: mirrored,
            dest_xml: Some(xml),
            ..MigrateParameters::default()
        };
        let attempt = |flags, pace| {
            if domain.hardware.has_tpm {
                start_tpm()?;
            }
            let (running, ended) = mpsc::channel::<()>();
            std::thread::scope(|scope| {
                let handle = &handle;
                let watcher = std::thread::Builder::new()
                    .spawn_scoped(scope, move || watch(handle, pace, &ended, progress));
                let watcher = watcher.map_err(Fault::passing)?;
                let migrated = handle.migrate3(&destination.connect, parameters.clone(), flags);
                drop(running);
                let was_outrun = watcher.join().unwrap_or(false);
                migrated
                    .map(|_| true)
                    .or_else(|error| if was_outrun { Ok(false) } else { Err(failed(error)) })
            })
        };
        if !attempt(flags, Pace::new(true))? {
            // A synchronous mirror is the last resort, since QEMU 7.2 can crash if such a mirror loses its connection.
            tracing::info!(
                "vm {} outruns the copy of its disks, so its writes will wait for the destination",
                departure.vm
            );
            attempt(flags | sys::VIR_MIGRATE_NON_SHARED_SYNCHRONOUS_WRITES, Pace::new(false))?;
        }
        // libvirt only warns when it cannot end the source.
        match describe(&handle).map_err(failed)? {
            Some(_) => Err(Fault::passing("libvirt has not ended its QEMU here")),
            None => Ok(()),
        }
    }
}

/// Returns whether it has aborted the migration, because the guest outruns the copy of its disks.
fn watch(
    handle: &virt::domain::Domain,
    mut pace: Pace,
    ended: &mpsc::Receiver<()>,
    progress: &dyn Fn(u64, u64),
) -> bool {
    // An earlier migration may have left a longer one.
    drop(handle.migrate_set_max_downtime(pace.pause_ms, 0));
    let began = Instant::now();
    while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        let names = [c"data_processed", c"data_remaining", c"memory_processed", c"memory_iteration"];
        let Some([done, left, memory_done, round]) = raw::job_counts(handle, names) else { continue };
        let all = Copied { done, left };
        if all.done + all.left > 0 {
            progress(all.done, all.done + all.left);
        }
        match pace.advise(all, memory_done, round, began.elapsed()) {
            Some(Advice::Pause) => drop(handle.migrate_set_max_downtime(pace.pause_ms, 0)),
            Some(Advice::StartOver) if raw::abort_job(handle) => return true,
            _ => {}
        }
    }
    false
}

/// The running domain with the destination's paths, epoch and hold, and the devices to mirror. All else stays byte
/// for byte, since the guest must find the very machine that it left.
fn relocate(xml: &str, departure: &Departure) -> Result<(String, Vec<String>), Fault> {
    let unreadable = || Fault::passing("libvirt described the domain in XML that cannot be read");
    let document = Document::parse(xml).map_err(|_| unreadable())?;
    let mut edits = Vec::<(Range<usize>, String)>::new();
    let mut mirrored = Vec::new();
    let value = |node: Option<Node<'_, '_>>, name: &str| Some(node?.attribute_node(name)?.range_value());
    let quoted = |path: &Path| escape(path.to_string_lossy()).into_owned();
    let moved = |path: &str| {
        let mut folders = departure.folders.iter();
        folders.find_map(|(here, there)| Some(quoted(&there.join(Path::new(path).strip_prefix(here).ok()?))))
    };
    for node in document.descendants().filter(Node::is_element) {
        match node.tag_name().name() {
            "disk" if is_seed(node) => {
                let source = child(node, "source");
                edits.extend(
                    value(source, "file").zip(source.and_then(|source| moved(source.attribute("file")?))),
                );
            }
            "disk" if is_cdrom(node) => {
                if let Some(here) = attribute(node, "source", "file") {
                    let there = quoted(same_cdrom(here, departure)?);
                    edits.extend(value(child(node, "source"), "file").map(|range| (range, there)));
                }
            }
            "disk" => {
                let here = source::of_disk(node);
                let disk = here.as_ref().and_then(|here| departure.disks.get(here)).ok_or_else(|| {
                    let what = here.as_ref().map_or("a device".to_owned(), ToString::to_string);
                    Fault::lasting(format!(
                        "it has {what} open, which is none of its volumes; restart it first"
                    ))
                })?;
                let DiskSource::File(there) = &disk.source;
                edits.extend(value(child(node, "source"), "file").map(|range| (range, quoted(there))));
                edits.extend(
                    value(child(node, "driver"), "cache")
                        .map(|range| (range, cache_mode(disk.direct_io).to_owned())),
                );
                let device = child(node, "target")
                    .and_then(|target| target.attribute("dev"))
                    .ok_or_else(unreadable)?;
                mirrored.extend(disk.is_mirrored.then(|| device.to_owned()));
            }
            "log" => edits.extend(value(Some(node), "file").zip(node.attribute("file").and_then(moved))),
            "nvram" => {
                let range =
                    value(child(node, "source"), "file").or(node.first_child().map(|text| text.range()));
                let there = attribute(node, "source", "file").or(node.text()).and_then(moved);
                edits.push(range.zip(there).ok_or_else(|| {
                    Fault::lasting(
                        "its UEFI variables are beside a volume that it no longer lists; restart it first",
                    )
                })?);
            }
            "vm" if node.tag_name().namespace() == Some(METADATA_NAMESPACE) => {
                let mut mark =
                    super::definition::mark_element(Mark { epoch: departure.epoch, ..departure.mark })
                        .to_xml();
                if !node.parent().is_some_and(is_held) {
                    mark += &held().to_xml();
                }
                edits.push((node.range(), mark));
            }
            _ => {}
        }
    }
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut xml = xml.to_owned();
    for (range, text) in edits {
        xml.replace_range(range, &text);
    }
    Ok((xml, mirrored))
}

/// The destination's copy of the CD-ROM that a drive holds here.
fn same_cdrom<'a>(here: &str, departure: &'a Departure) -> Result<&'a Path, Fault> {
    let name = file_name(here).unwrap_or_default();
    let (there, length) = departure.cdroms.get(&name).ok_or_else(|| {
        Fault::passing(format!(
            "it still has {name} in a drive, which its `cdroms` no longer list; try again"
        ))
    })?;
    if std::fs::metadata(here).is_ok_and(|own| own.len() != *length) {
        return Err(Fault::lasting(format!(
            "the destination has another file called {name}; copy the same one to both nodes"
        )));
    }
    Ok(there)
}

#[cfg(test)]
mod tests {
    use hostler_model::value::Creation;

    use super::*;
    use crate::vm::Domain;

    #[test]
    fn only_the_paths_the_epoch_and_the_hold_change() {
        let mark = Mark {
            cluster: Id::from_random(1),
            creation: Creation(2),
            generation: 3,
            epoch: Epoch(4),
            boot: 5,
            starts: 6,
        };
        let xml = format!(
            "<domain><uuid>{}</uuid><metadata>{}</metadata><memory>1</memory><vcpu>1</vcpu><title>/a/vm/x</title>\
             <os><nvram>/a/vm/vars</nvram></os><devices><serial><log file='/a/vm/log'/></serial>\
             <disk><driver cache='none'/><source file='/a/own'/><target dev='vda'/></disk>\
             <disk><driver cache='none'/><source file='/nas/x'/><target dev='vdb'/></disk>\
             <disk><source file='/a/images/x.iso'/><alias name='ua-cdrom-0'/></disk></devices></domain>",
            Id::from_random(5),
            super::super::definition::mark_element(mark).to_xml()
        );
        let file = |path: &str| DiskSource::File(path.into());
        let disk = |path: &str, is_mirrored: bool| Relocated {
            source: file(path),
            direct_io: !is_mirrored,
            is_mirrored,
        };
        let mut departure = Departure {
            vm: Id::from_random(5),
            mark,
            epoch: Epoch(9),
            disks: [(file("/a/own"), disk("/b's & c's/own", true)), (file("/nas/x"), disk("/nas/x", false))]
                .into(),
            folders: vec![("/a/vm".into(), "/b/vm".into())],
            cdroms: [("x.iso".to_owned(), ("/b/images/x.iso".into(), 0))].into(),
            libvirt: PathBuf::new(),
        };
        let (moved, mirrored) = relocate(&xml, &departure).unwrap();
        let domain = Domain::read(&moved, RunState::Paused).unwrap();
        assert_eq!((domain.mark, domain.is_held), (Some(Mark { epoch: Epoch(9), ..mark }), true));
        assert_eq!(
            (domain.disks, mirrored),
            (vec![file("/b's & c's/own"), file("/nas/x")], vec!["vda".to_owned()])
        );
        for part in [
            "<title>/a/vm/x<",
            "<nvram>/b/vm/vars<",
            "file='/b/vm/log'",
            "cache='writeback'",
            "'/b/images/x.iso'",
        ] {
            assert!(moved.contains(part), "{moved}");
        }
        departure.disks.pop_first();
        assert!(relocate(&xml, &departure).unwrap_err().message.contains("/a/own open"));
    }

    #[test]
    fn a_sockets_path_fits_its_address() {
        assert!(Sockets::of(Id::from_random(1), Epoch(u64::MAX)).memory.as_os_str().len() < 108);
    }
}
