//! Looks at the host. Each source is read on its own thread, one look at a time, and a look can be given up on.

pub mod facts;
pub mod guest_agents;
pub mod kernel;
pub mod meter;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hostler_drivers::network::Resolver;
use hostler_drivers::volume::{self, DiskSource, Pool, PoolKey, Survey};
use hostler_drivers::{Fault, network, pci, vm};
use hostler_model::kinds::HostPort;

use crate::notifier::Notifier;
use crate::plan::Hypervisor;
use crate::plan::surroundings::Seen;
use crate::services::Services;
use crate::threads::blocking;
use facts::Machine;

const LIBVIRT_DEADLINE: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Hypervisor,
    Images,
    Address,
    /// The kernel takes milliseconds to list them, which a VM's start should not wait for.
    Ports,
    Pool(PoolKey),
}

/// What a look needs to know.
pub enum Query {
    /// It holds what libvirt last said of the host, which is asked again only after a failure.
    Hypervisor(Option<vm::HostCapabilities>),
    Images,
    /// It holds the host names to resolve.
    Address(BTreeSet<String>),
    Ports,
    Pool(Pool, Vec<DiskSource>),
}

pub enum Observation {
    Hypervisor(Hypervisor, Box<Machine>),
    Images(BTreeSet<String>),
    Address { own: Option<IpAddr>, all: Vec<IpAddr>, surroundings: Box<Seen> },
    Ports(BTreeSet<HostPort>),
    Pool(Survey),
}

/// A look has ended, or is overdue and goes on.
pub struct Look {
    pub source: Source,
    pub seen: Result<Box<Observation>, Fault>,
    pub has_ended: bool,
}

#[derive(Default)]
struct Probe {
    /// How many looks have begun.
    begun: u64,
    is_running: bool,
    is_wanted: bool,
    /// The number of the last look that has ended or is overdue.
    answered: u64,
}

#[derive(Default)]
pub struct Probes(BTreeMap<Source, Probe>);

impl Probes {
    /// Asks for a look that begins after now, and returns its number.
    pub fn want(&mut self, source: Source) -> u64 {
        let probe = self.0.entry(source).or_default();
        probe.is_wanted = true;
        probe.begun + 1
    }

    /// Notes a look's answer, or that it is overdue. Returns the look's number.
    pub fn answered(&mut self, source: &Source, has_ended: bool) -> u64 {
        let probe = self.0.entry(source.clone()).or_default();
        probe.answered = probe.begun;
        probe.is_running &= !has_ended;
        probe.begun
    }

    /// Whether the look with this number has ended, or is overdue.
    pub fn has_answered(&self, source: &Source, look: u64) -> bool {
        self.0.get(source).is_some_and(|probe| probe.answered >= look)
    }

    pub fn have_all_answered(&self) -> bool {
        self.0.values().all(|probe| probe.answered > 0)
    }

    /// Begins each look that is wanted. A source for which `query` has nothing is forgotten.
    pub fn begin(
        &mut self,
        services: &Arc<Services>,
        events: &Notifier<Look>,
        query: impl Fn(&Source) -> Option<Query>,
    ) {
        self.0.retain(|source, probe| {
            if probe.is_running || !probe.is_wanted {
                return true;
            }
            let Some(query) = query(source) else { return false };
            *probe = Probe { begun: probe.begun + 1, is_running: true, is_wanted: false, ..*probe };
            tokio::spawn(watch(source.clone(), query, services.clone(), events.clone()));
            true
        });
    }
}

/// Says when a look is overdue, and still waits for it: a hung source gets one stuck thread and no more.
async fn watch(source: Source, query: Query, services: Arc<Services>, events: Notifier<Look>) {
    let (deadline, what) = match &source {
        Source::Hypervisor => (LIBVIRT_DEADLINE, "libvirt".to_owned()),
        Source::Images => (DEADLINE, "an image folder".to_owned()),
        Source::Address => (DEADLINE, "DNS".to_owned()),
        Source::Ports => (DEADLINE, "the kernel".to_owned()),
        Source::Pool(pool) => (DEADLINE, pool.to_string()),
    };
    let mut looking = std::pin::pin!(look(query, services));
    let seen = match tokio::time::timeout(deadline, &mut looking).await {
        Ok(seen) => seen,
        Err(_) => {
            let overdue = Fault::passing(format!("{what} has not answered for {} s", deadline.as_secs()));
            events.send(Look { source: source.clone(), seen: Err(overdue), has_ended: false });
            looking.await
        }
    };
    events.send(Look { source, seen: seen.map(Box::new), has_ended: true });
}

async fn look(query: Query, services: Arc<Services>) -> Result<Observation, Fault> {
    match query {
        Query::Hypervisor(known) => look_at_hypervisor(known, services).await,
        Query::Images => blocking(move || Ok(Observation::Images(services.images.names()))).await,
        Query::Address(names) => {
            blocking(move || {
                let schedulers = facts::resolve(&services.servers);
                Ok(Observation::Address {
                    own: facts::address(&services.config, &schedulers),
                    all: hostler_api::local::addresses(),
                    surroundings: Box::new(look_around(names, &schedulers)),
                })
            })
            .await
        }
        Query::Ports => blocking(|| Ok(Observation::Ports(network::host_ports()))).await,
        Query::Pool(pool, files) => blocking(move || pool.survey(&files).map(Observation::Pool)).await,
    }
}

/// It blocks for as long as DNS does.
pub fn look_around(names: BTreeSet<String>, schedulers: &[SocketAddr]) -> Seen {
    let resolve = |name: String| {
        let addresses = (name.as_str(), 0).to_socket_addrs().ok()?.map(|found| found.ip()).collect();
        Some((name, addresses))
    };
    Seen {
        schedulers: schedulers.iter().map(SocketAddr::ip).collect(),
        names: names.into_iter().filter_map(resolve).collect(),
        mounted: volume::nfs_servers(),
        resolver: Resolver::of_host(),
    }
}

async fn look_at_hypervisor(
    known: Option<vm::HostCapabilities>,
    services: Arc<Services>,
) -> Result<Observation, Fault> {
    let asked = services.clone();
    let ask = move || {
        let described = known.map_or_else(|| asked.libvirt.host(), Ok)?;
        let domains = asked.libvirt.domains_and_shutdowns()?;
        Ok((described, domains, vm::panics(), pci::survey(&asked.config.devices)))
    };
    let (described, (domains, shut_down), panics, offers) = blocking(ask).await?;
    let foreign = domains.iter().filter(|domain| domain.mark.is_none());
    let taken: Vec<_> = foreign.flat_map(|domain| &domain.hardware.pci).copied().collect();
    let offered = offers.into_iter().filter_map(|offer| Some((offer.class, offer.group.ok()?)));
    let devices = offered.filter(|(_, group)| !group.overlaps(&taken)).collect();
    let at_quota = domains.iter().filter(|domain| domain.is_at_quota()).map(|domain| domain.id).collect();
    // The links are listed after the domains, so that the tap of a domain that was just started is not seen as closed.
    let links = services.netlink.links().await?;
    let open_taps = links
        .iter()
        .filter(|(_, link)| link.is_tap() && link.carrier)
        .map(|(name, _)| name.clone())
        .collect();
    // Hostler's own links say nothing about the host, and would take up memory for as long as the machine is kept.
    let hosts_own = links.into_iter().filter(|(_, link)| !link.is_ours()).collect();
    let machine = Machine::new(described, hosts_own);
    let hypervisor = Hypervisor {
        virtualization: machine.virtualization(&services.config),
        domains: domains.into_iter().map(|domain| (domain.id, domain)).collect(),
        open_taps,
        shut_down,
        at_quota,
        panics,
        devices,
    };
    Ok(Observation::Hypervisor(hypervisor, Box::new(machine)))
}
