//! Carries out the plan through the drivers.

mod adoption;
pub mod download;
pub mod mounts;
mod snapshot;
mod start;
pub mod wiring;

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::durable::ignore_missing;
use hostler_drivers::Fault;
use hostler_drivers::vm::{self, Operation};
use tokio::sync::Semaphore;

use crate::plan::Action;
use crate::services::Services;
use crate::streams::Migrations;
use crate::threads::blocking;

/// An action that takes longer than this gives up its turn, so that a few hung ones hold up no others.
const TURN: Duration = Duration::from_secs(10);

/// Each semaphore limits how many actions of one sort begin at once. More would only slow each other down.
pub struct Executor {
    services: Arc<Services>,
    migrations: Arc<Migrations>,
    starts: Semaphore,
    copies: Semaphore,
    others: Semaphore,
}

impl Executor {
    pub fn new(services: Arc<Services>, migrations: Arc<Migrations>) -> Self {
        Self {
            services,
            migrations,
            starts: Semaphore::new(4),
            copies: Semaphore::new(4),
            others: Semaphore::new(8),
        }
    }

    /// The limit that an action waits under, if any.
    fn limit_of(&self, action: &Action) -> Option<&Semaphore> {
        // A guest is paused for as long as these take.
        let is_urgent = |part: &Action| {
            matches!(part, Action::Record(..) | Action::Operate { operation: Operation::Release, .. })
        };
        match action {
            _ if action.parts().iter().any(|part| matches!(part, Action::Start(_))) => Some(&self.starts),
            Action::Create(_, volume) if volume.image.is_some() => Some(&self.copies),
            Action::Copy(_) => Some(&self.copies),
            _ if action.parts().iter().any(is_urgent) => None,
            _ => Some(&self.others),
        }
    }

    /// Returns the result, and how long the action itself took.
    pub async fn execute(&self, action: &Action) -> (Result<(), Fault>, Duration) {
        let turn = match self.limit_of(action) {
            Some(limit) => Some(limit.acquire().await),
            None => None,
        };
        let began = Instant::now();
        let mut work = std::pin::pin!(async {
            for part in action.parts() {
                self.perform(part).await?;
            }
            Ok(())
        });
        let result = match tokio::time::timeout(TURN, &mut work).await {
            Ok(result) => result,
            Err(_) => {
                drop(turn);
                work.await
            }
        };
        (result, began.elapsed())
    }

    async fn perform(&self, action: &Action) -> Result<(), Fault> {
        match action {
            Action::Transfer(transfer) => self.migrations.send(transfer).await,
            Action::Copy(work) => self.migrations.copy(work).await,
            Action::MoveDisk(work) => self.migrations.move_disk(work).await,
            Action::CopyDomain(work) => {
                let (work, services, mut go_on) = (
                    work.clone(),
                    self.services.clone(),
                    self.migrations.follower(work.id, "it was called off"),
                );
                blocking(move || adoption::copy_domain(&work, &services, &mut go_on)).await
            }
            Action::NotifyHandover(peer) => self.migrations.notify_handover(peer).await,
            _ => {
                let (action, services) = (action.clone(), self.services.clone());
                blocking(move || perform_blocking(&action, &services)).await
            }
        }
    }
}

fn perform_blocking(action: &Action, services: &Services) -> Result<(), Fault> {
    let Services { libvirt, ledger, images, setup, .. } = services;
    match action {
        Action::Transfer(_)
        | Action::Copy(_)
        | Action::MoveDisk(_)
        | Action::CopyDomain(_)
        | Action::NotifyHandover(_)
        | Action::InOrder(_) => Err(Fault::passing("internal error: a nested action")),
        Action::Claim(pool, volume, epoch) => pool.claim(volume, *epoch),
        Action::Record(migration, entry) => ledger.record(*migration, entry),
        Action::DropLedgerEntry(migration) => ledger.remove(*migration),
        Action::CommitTpm(state, epoch) => state.commit_tpm(*epoch),
        Action::Start(definition) => start::start(definition, services),
        Action::Operate {
            vm,
            mark,
            operation: operation @ Operation::ChangeCdrom { image: Some(image), .. },
        } => {
            let (file, _) = images.cdrom(image, setup.account)?;
            libvirt.operate(*vm, *mark, operation, Some(&file))
        }
        Action::Operate { vm, mark, operation: operation @ Operation::Attach(disk) } => {
            disk.source.check_whole(setup.account)?;
            libvirt.operate(*vm, *mark, operation, None)
        }
        Action::Operate { vm, mark, operation: Operation::Recover { shared } } => {
            libvirt.recover(*vm, *mark, shared, shared.iter().any(|disk| disk.is_out_of_room(setup.account)))
        }
        Action::Operate { vm, mark, operation } => libvirt.operate(*vm, *mark, operation, None),
        Action::Forget { vm, folder } => {
            vm::remove_traces(*vm);
            if setup.folders.adopted(*vm).exists() {
                libvirt.remove_placeholder(*vm)?;
            }
            let removed = ignore_missing(fs::remove_dir_all(folder));
            removed
                .map(drop)
                .map_err(|error| Fault::passing(format!("cannot remove {}: {error}", folder.display())))
        }
        Action::Create(pool, volume) => pool.create(volume, images),
        Action::TakeDomain(takeover) => libvirt.take_domain(takeover),
        Action::GiveDomainBack(takeover) => libvirt.give_domain_back(takeover),
        Action::Grow(pool, volume) => pool.grow(volume),
        Action::Erase(pool, volume) => pool.erase(volume),
        Action::Snapshot(work) => snapshot::perform(work, services),
        Action::Reserve(pool, volume) => pool.make_reserve(volume),
        Action::Mount(pool) => pool.mount(),
        Action::MakeFolder(pool) => pool.make_folder(),
        Action::RemoveFolder(pool) => pool.remove_folder(),
    }
}
