//! VMs, as transient libvirt domains: nothing else can start one, and none outlives its QEMU.
//!
//! Every action names the [`Mark`] that it expects, and leaves a domain with another alone.

mod abandoned;
mod adoption;
mod announcement;
mod apparmor;
mod backup;
mod bitmaps;
mod console;
mod daemon;
mod definition;
mod domain;
mod domain_hardware;
mod element;
mod events;
mod guest;
mod host;
mod listing;
mod migration;
mod mirror;
mod monitor;
mod names;
mod operation;
mod orphaned_backup;
mod pace;
mod panics;
mod quota;
mod raw;
mod seed;
mod shutdown;
mod snapshot;
mod source;
pub mod tpm;
mod usage;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use hostler_model::value::{ByteSize, Id};
use virt::connect::Connect;
use virt::error::{Error, ErrorNumber};
use virt::sys;

pub use adoption::Takeover;
pub use backup::BackupDisk;
pub use definition::{Definition, DeviceModels, DiskFile, Found, Plug, SERIAL_LOG, domain_name};
pub use domain::{Domain, Drive, Interface, Mark, RunState};
pub use domain_hardware::DomainHardware;
pub use events::{changed, guest_agent_changed};
pub use guest::{Ended, FreezeNote, Output};
pub use host::HostCapabilities;
pub use migration::{Departure, Relocated, Sockets};
pub use operation::Operation;
pub use orphaned_backup::SCRATCH;
pub use panics::{Panics, panics};
pub use seed::{SEED_FILE, Seed};
pub use usage::{Consumption, consumption};

use crate::Fault;
use abandoned::Abandoned;

const METADATA_NAMESPACE: &str = "urn:hostler:vm:1";
const HELD_NAMESPACE: &str = "urn:hostler:held:1";
const DISK_ALIAS_PREFIX: &str = "ua-disk-";
const NIC_ALIAS_PREFIX: &str = "ua-nic-";
const CDROM_ALIAS_PREFIX: &str = "ua-cdrom-";
const GUEST_AGENT_CHANNEL: &str = "org.qemu.guest_agent.0";
/// Where the system libvirtd keeps each domain's own log, which it never removes.
const DOMAIN_LOGS: &str = "/var/log/libvirt/qemu";
/// A frozen libvirtd is given up after this many seconds times this many misses.
const KEEP_ALIVE: (i32, u32) = (5, 5);

fn fault(action: &str, error: &Error) -> Fault {
    let message = format!("cannot {action}: {}", Fault::one_line(error.message()));
    let is_about_the_spec = matches!(
        error.code(),
        ErrorNumber::XmlError
            | ErrorNumber::XmlDetail
            | ErrorNumber::ConfigUnsupported
            | ErrorNumber::InvalidArg
    );
    // libvirt files these under general codes.
    let phrases =
        ["CPU model", "guest CPU", "guest and host CPU", "machine type", "already defined with uuid"];
    Fault::lasting_if(is_about_the_spec || phrases.iter().any(|phrase| message.contains(phrase)), message)
}

fn is_gone(error: &Error) -> bool {
    error.code() == ErrorNumber::NoDomain
}

struct Connection {
    connect: Connect,
    subscription: Option<events::Subscription>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(subscription) = &self.subscription {
            events::unsubscribe(&self.connect, subscription);
        }
        drop(self.connect.close());
    }
}

/// One connection stays open, for looking and for events. Each action opens its own, since libvirtd serves
/// only five calls at once on a connection, and a few hung domains would block the rest.
pub struct Libvirt {
    uri: String,
    has_events: bool,
    watching: Mutex<Option<Connection>>,
}

impl Libvirt {
    pub fn new(uri: &str) -> Self {
        Self { has_events: true, ..Self::without_events(uri) }
    }

    /// For a program that will exit. The destructors of libvirt's libraries corrupt the heap if the event loop,
    /// or a thread that has used them, is at work or ending meanwhile. So join every such thread first.
    pub fn without_events(uri: &str) -> Self {
        Self { uri: uri.replace('\0', ""), has_events: false, watching: Mutex::new(None) }
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    fn open(&self) -> Result<Connection, Fault> {
        virt::error::clear_error_callback();
        let connect = Connect::open(Some(&self.uri)).map_err(|error| {
            Fault::passing(format!(
                "cannot reach libvirt: {}; is libvirtd running?",
                Fault::one_line(error.message())
            ))
        })?;
        Ok(Connection { connect, subscription: None })
    }

    fn connect(&self) -> Result<Connection, Fault> {
        let has_loop = self.has_events && events::start_loop();
        let connection = self.open()?;
        if has_loop {
            drop(connection.connect.set_keep_alive(KEEP_ALIVE.0, KEEP_ALIVE.1));
        }
        Ok(connection)
    }

    /// Runs `look` on the lasting connection. After any failure the next look starts on a new one.
    fn look<T>(&self, action: &str, look: impl FnOnce(&Connect) -> Result<T, Error>) -> Result<T, Fault> {
        let slot = || self.watching.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = slot().take().filter(|kept| kept.connect.is_alive().unwrap_or(false));
        let connection = match kept {
            Some(connection) => connection,
            None => {
                let mut connection = self.connect()?;
                connection.subscription = self.has_events.then(|| events::subscribe(&connection.connect));
                connection
            }
        };
        let seen = look(&connection.connect).map_err(|error| Fault::passing(fault(action, &error)))?;
        *slot() = Some(connection);
        Ok(seen)
    }

    pub fn host(&self) -> Result<HostCapabilities, Fault> {
        self.look("ask libvirt about the host", host)
    }

    /// Every running domain, or a fault: a list is never partial.
    pub fn domains(&self) -> Result<Vec<Domain>, Fault> {
        let described =
            self.look("list domains", |connect| listing::describe_all(connect, self.has_events))?;
        described.iter().map(|(xml, state)| read(xml, *state)).collect()
    }

    /// As [`Self::domains`], with the marks of the guests that have shut themselves down.
    pub fn domains_and_shutdowns(&self) -> Result<(Vec<Domain>, BTreeMap<Id, Mark>), Fault> {
        let notes = shutdown::read_notes();
        let domains = self.domains()?;
        let shut_down = shutdown::reconcile(notes, &domains);
        Ok((domains, shut_down))
    }

    pub fn start(&self, definition: &Definition, found: &Found) -> Result<(), Fault> {
        let connection = self.connect()?;
        shutdown::forget(definition.vm.id);
        quota::forget(definition.vm.id);
        FreezeNote::forget(definition.vm.id);
        names::forget(definition.vm.id);
        let xml = definition.to_xml(found)?;
        if definition.vm.layout.is_some() {
            self.remove_placeholder(definition.vm.id)?;
        }
        let flags = if definition.is_held { sys::VIR_DOMAIN_START_PAUSED } else { 0 };
        let created = virt::domain::Domain::create_xml(&connection.connect, &xml, flags);
        let handle = created.map_err(|error| {
            let mut fault = fault("start it", &error);
            // A complaint about the XML can quote it.
            if let Some(password) =
                definition.vm.hardware.vnc_password.as_ref().filter(|_| fault.message.contains("passwd"))
            {
                fault.message = fault.message.replace(password.expose(), "(hidden)");
            }
            fault
        })?;
        shutdown::write(definition.vm.id, shutdown::Note::Running(definition.mark()));
        if !definition.is_held {
            announcement::announce_nics(&handle);
        }
        Ok(())
    }

    /// Works on a VM's running domain, with its XML, if `is_meant` holds for its mark.
    fn with_domain<T>(
        &self,
        id: Id,
        is_meant: impl Fn(Mark) -> bool,
        work: impl FnOnce(&virt::domain::Domain, &str) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let connection = self.connect()?;
        let gone = || Fault::passing("it is not running");
        let handle = virt::domain::Domain::lookup_by_uuid(&connection.connect, id.0);
        let handle = handle
            .map_err(|error| if is_gone(&error) { gone() } else { fault("find its domain", &error) })?;
        let (xml, state) =
            describe(&handle).map_err(|error| fault("read its domain", &error))?.ok_or_else(gone)?;
        if read(&xml, state)?.mark.is_some_and(is_meant) { work(&handle, &xml) } else { Err(gone()) }
    }
}

/// Removes the log that libvirt kept of a VM's domain, with its rotated parts, and the sockets that it has left.
pub fn remove_traces(vm: Id) {
    shutdown::forget(vm);
    quota::forget(vm);
    panics::forget(vm);
    FreezeNote::forget(vm);
    tpm::stop(vm);
    names::forget(vm);
    let name = domain_name(vm);
    let log = |suffix: &str| std::fs::remove_file(format!("{DOMAIN_LOGS}/{name}.log{suffix}"));
    drop(log(""));
    // virtlogd numbers the parts from 0, without gaps.
    for part in 0.. {
        if log(&format!(".{part}")).is_err() {
            break;
        }
    }
    for entry in std::fs::read_dir(Sockets::FOLDER).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|file| file.contains(&name)) {
            drop(std::fs::remove_file(entry.path()));
        }
    }
}

fn host(connect: &Connect) -> Result<HostCapabilities, Error> {
    let info = connect.get_node_info()?;
    // This fails on a host without QEMU, which the capabilities show well enough.
    let of_q35 = connect
        .get_domain_capabilities(None, Some("x86_64"), Some("q35"), Some("qemu"), 0)
        .unwrap_or_default();
    let capabilities = connect.get_capabilities()?;
    let mut host =
        HostCapabilities::new(info.cpus, ByteSize(info.memory.saturating_mul(1024)), &capabilities, &of_q35);
    host.has_firmware_state = connect.get_lib_version()? >= 9_000_000;
    if host.kvm {
        // What is not known here, libvirt still checks before it copies a guest.
        let under_kvm = connect.get_domain_capabilities(None, Some("x86_64"), Some("q35"), Some("kvm"), 0);
        let flags = sys::VIR_CONNECT_BASELINE_CPU_EXPAND_FEATURES | sys::VIR_CONNECT_BASELINE_CPU_MIGRATABLE;
        let expanded = host::own_cpu(&capabilities).and_then(|own| connect.baseline_cpu(&[own], flags).ok());
        host.cpu = host::cpu(&under_kvm.unwrap_or_default(), &expanded.unwrap_or_default());
    }
    Ok(host)
}

/// `None` if the domain has ended since it was found.
fn describe(handle: &virt::domain::Domain) -> Result<Option<(String, RunState)>, Error> {
    let described = handle.get_xml_desc(0).and_then(|xml| Ok((xml, handle.get_state()?)));
    match described {
        Ok((xml, (state, reason))) => Ok(RunState::new(state, reason).map(|state| (xml, state))),
        Err(error) if is_gone(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

fn read(xml: &str, state: RunState) -> Result<Domain, Fault> {
    let mut domain = Domain::read(xml, state)
        .ok_or_else(|| Fault::passing("libvirt described a domain in XML that cannot be read"))?;
    if state == RunState::Launching && Abandoned::find(domain.id).is_some() {
        domain.state = RunState::Abandoned;
    }
    Ok(domain)
}
