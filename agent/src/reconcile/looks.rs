//! Which parts of the host the loop looks at, when, and what it makes of each answer.

use std::time::{Duration, Instant};

use hostler_drivers::vm;
use hostler_drivers::volume::{Pool, PoolKey, Survey};
use hostler_model::kinds::{HostPort, Location, Protocol};

use super::Reconciler;
use crate::observe::{Look, Observation, Query, Source};
use crate::plan::{self, surroundings};
use crate::stored::Desired;

/// How often a source that sends no events is looked at.
pub const LOOK_AGAIN: Duration = Duration::from_secs(15);
/// How often the domains are listed in case an event was missed. No other look costs nearly as much.
const LIST_AGAIN: Duration = Duration::from_secs(45);
/// How soon a source that failed, a share that is not there or a domain that is launching is looked at again.
pub const LOOK_SOON: Duration = Duration::from_secs(1);

/// How many of the host's other addresses are reported.
const OTHER_ADDRESSES: usize = 64;

impl Reconciler {
    pub(super) fn see(&mut self, Look { source, seen, has_ended }: Look) {
        let look = self.probes.answered(&source, has_ended);
        let mut is_well = seen.is_ok();
        match (&source, seen.map(|seen| *seen)) {
            (_, Ok(Observation::Hypervisor(hypervisor, machine))) => {
                // A new libvirtd ends a launch that the old one had not finished, and sends no event.
                let mut own = hypervisor.domains.values().filter(|domain| domain.mark.is_some());
                is_well = own.all(|domain| domain.state != vm::RunState::Launching);
                self.machine = Some(*machine);
                self.forget_ended_unclaimed(&hypervisor);
                self.observed.hypervisor = Some(Ok(hypervisor));
            }
            (Source::Hypervisor, Err(fault)) => {
                if !matches!(&self.observed.hypervisor, Some(Err(old)) if *old == fault) {
                    tracing::warn!("{fault}");
                }
                self.observed.hypervisor = Some(Err(fault));
            }
            (Source::Pool(pool), Ok(Observation::Pool(survey))) => {
                is_well = matches!(survey, Survey::Found { .. });
                if *pool == self.services.setup.local_pool().key() {
                    self.disk_space.follow(&survey);
                }
                self.observed.pools.insert(pool.clone(), Ok(survey));
            }
            (Source::Pool(pool), Err(fault)) => {
                self.observed.pools.insert(pool.clone(), Err(fault));
            }
            (_, Ok(Observation::Images(images))) => self.facts.images = images,
            (_, Ok(Observation::Ports(ports))) => {
                self.facts.host_ports = ports;
                self.facts.host_ports.insert(HostPort {
                    number: self.services.config.migration_port.get(),
                    protocol: Protocol::Tcp,
                });
            }
            // An address that cannot be found just now is still the node's.
            (_, Ok(Observation::Address { own, all, surroundings })) => {
                self.observed.address = own.or(self.observed.address);
                self.observed.surroundings.update(*surroundings);
                let others = all.into_iter().filter(|other| Some(*other) != self.observed.address);
                self.facts.other_addresses = others.take(OTHER_ADDRESSES).collect();
            }
            (_, Ok(Observation::Pool(_)) | Err(_)) => {}
        }
        if matches!(source, Source::Pool(_)) {
            self.measure_storage();
        }
        if has_ended {
            for (subject, _) in
                self.settling.extract_if(.., |_, (awaited, number)| *awaited == source && *number <= look)
            {
                self.history.busy.remove(&subject);
            }
            let pause = match source {
                _ if !is_well => LOOK_SOON,
                Source::Hypervisor | Source::Ports => LIST_AGAIN,
                _ => LOOK_AGAIN,
            };
            self.due.insert(source, Instant::now() + pause);
        }
    }

    fn forget_ended_unclaimed(&mut self, hypervisor: &plan::Hypervisor) {
        let Some(desired) = &mut self.desired else { return };
        let before = desired.unclaimed.len();
        desired.unclaimed.retain(|old| {
            hypervisor.domains.contains_key(&old.vm.id) || self.history.busy.contains_key(&old.vm.id)
        });
        self.is_stored &= desired.unclaimed.len() == before;
    }

    /// The pools of the node's shares, and its own.
    pub(super) fn pools(&self) -> Vec<(Location, Pool)> {
        let setup = &self.services.setup;
        let shares = self.desired.iter().flat_map(|desired| &desired.assignment.shares);
        let shared = shares.map(|share| (Location::Share(share.id), Pool::on_share(share, setup.account)));
        shared.chain([(Location::Local, setup.local_pool())]).collect()
    }

    pub(super) fn want_pools(&mut self) {
        let pools: Vec<_> = self.pools().iter().map(|(_, pool)| pool.key()).collect();
        self.observed.pools.retain(|pool, _| pools.contains(pool));
        self.observed.first_seen.retain(|pool, _| pools.contains(pool));
        for pool in pools {
            self.observed.first_seen.entry(pool.clone()).or_insert_with(Instant::now);
            self.probes.want(Source::Pool(pool));
        }
    }

    pub(super) fn want_names(&mut self) {
        let names =
            self.desired.iter().flat_map(|desired| surroundings::names(&desired.assignment)).collect();
        if names != self.host_names {
            self.host_names = names;
            self.host_names_look = self.probes.want(Source::Address);
        }
    }

    pub(super) fn begin_looks(&mut self) {
        let pools = self.pools();
        let find = |key: &PoolKey| pools.iter().find(|(_, pool)| pool.key() == *key);
        // No look will come for a share that has left the assignment.
        let is_gone = |source: &Source| matches!(source, Source::Pool(key) if find(key).is_none());
        for (subject, _) in self.settling.extract_if(.., |_, (source, _)| is_gone(source)) {
            self.history.busy.remove(&subject);
        }
        let is_well =
            matches!(&self.observed.hypervisor, Some(Ok(hypervisor)) if hypervisor.virtualization.is_ok());
        let known = self.machine.as_ref().filter(|_| is_well);
        self.probes.begin(&self.services, &self.looks, |source| match source {
            Source::Hypervisor => Some(Query::Hypervisor(known.map(|machine| machine.host.clone()))),
            Source::Images => Some(Query::Images),
            Source::Address => Some(Query::Address(self.host_names.clone())),
            Source::Ports => Some(Query::Ports),
            Source::Pool(key) => {
                let (location, pool) = find(key)?;
                let volumes = self
                    .desired
                    .iter()
                    .flat_map(Desired::files)
                    .filter(|volume| volume.location == *location);
                Some(Query::Pool(pool.clone(), volumes.map(|volume| pool.source_of(volume)).collect()))
            }
        });
    }
}
