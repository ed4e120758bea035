//! Asks each guest's agent for the guest's addresses, and thaws a guest that has been left frozen.
//!
//! Each guest has a task of its own, so one that is silent delays only itself.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hostler_drivers::vm::FreezeNote;
use hostler_model::value::{Id, MacAddr};
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::notifier::Notifier;
use crate::plan::{Guest, GuestAgent};
use crate::services::Services;
use crate::threads::blocking;

/// A guest that has just booted or changed is asked again soon, and one at rest seldom.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// libvirtd has few threads, and each question holds one until the guest has answered.
const QUESTIONS_AT_ONCE: usize = 4;
const LOOK_FOR_FROZEN: Duration = Duration::from_secs(2);

pub struct GuestAddresses {
    pub vm: Id,
    pub addresses: Vec<(MacAddr, IpAddr)>,
}

/// Ends when the reconciler does.
pub async fn watch(
    services: Arc<Services>,
    mut guests: watch::Receiver<Vec<Guest>>,
    events: Notifier<GuestAddresses>,
) {
    let turns = Arc::new(Semaphore::new(QUESTIONS_AT_ONCE));
    let mut tasks = JoinSet::new();
    let mut followed = BTreeMap::<Id, (GuestAgent, AbortHandle)>::new();
    let mut looks = tokio::time::interval(LOOK_FOR_FROZEN);
    looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            changed = guests.changed() => if changed.is_err() { return },
            Some(_) = tasks.join_next() => continue,
            _ = looks.tick(), if !followed.is_empty() => {
                for (vm, (agent, _)) in FreezeNote::all().into_iter().filter_map(|vm| followed.get_key_value(&vm)) {
                    if let Some(note) = FreezeNote::orphan(*vm) {
                        tasks.spawn(thaw(services.clone(), note, agent.clone()));
                    }
                }
                continue;
            }
        }
        let wanted: BTreeMap<_, _> = guests
            .borrow_and_update()
            .iter()
            .filter_map(|guest| Some((guest.vm, guest.agent.clone()?)))
            .collect();
        for (_, (_, task)) in followed.extract_if(.., |vm, (agent, _)| wanted.get(vm) != Some(agent)) {
            task.abort();
        }
        for (vm, agent) in wanted {
            followed.entry(vm).or_insert_with(|| {
                (
                    agent.clone(),
                    tasks.spawn(follow(services.clone(), vm, agent, turns.clone(), events.clone())),
                )
            });
        }
    }
}

async fn thaw(services: Arc<Services>, note: FreezeNote, agent: GuestAgent) {
    let thaw = move || services.libvirt.thaw_guest(&note, agent.creation).map(|_| note.remove());
    if blocking(thaw).await.is_ok() {
        tracing::warn!("thawed a guest whose freezer had died");
    }
}

async fn follow(
    services: Arc<Services>,
    vm: Id,
    agent: GuestAgent,
    turns: Arc<Semaphore>,
    events: Notifier<GuestAddresses>,
) {
    let mut known = None;
    let mut pause = SHORTEST_PAUSE;
    loop {
        let (services, agent, turn) = (services.clone(), agent.clone(), turns.clone().acquire_owned().await);
        let ask = move || {
            let _turn = turn;
            services.libvirt.guest_addresses(vm, agent.creation, &agent.macs)
        };
        // A guest that is frozen or busy keeps the addresses that it gave last.
        let answer = blocking(ask).await.ok().filter(|addresses| known.as_ref() != Some(addresses));
        pause = if answer.is_some() { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
        if let Some(addresses) = answer {
            known = Some(addresses.clone());
            events.send(GuestAddresses { vm, addresses });
        }
        tokio::time::sleep(pause).await;
    }
}
