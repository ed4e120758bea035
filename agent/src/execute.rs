//! Carries out the planner's actions through the drivers.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::durable::ignore_missing;
use hostler_drivers::Fault;
use hostler_drivers::vm::{self, Definition, Operation};
use hostler_drivers::volume::Account;
use hostler_model::kinds::Firmware;
use tokio::sync::Semaphore;

use crate::daemon::Services;
use crate::migration;
use crate::plan::Action;
use crate::probe::blocking;

/// An action that takes longer than this gives up its turn, so that a few hung ones hold up no others.
const TURN: Duration = Duration::from_secs(10);

/// How many actions of a sort begin at once. More would only slow each other down.
pub struct ActionLimits {
    starts: Semaphore,
    copies: Semaphore,
    others: Semaphore,
}

impl Default for ActionLimits {
    fn default() -> Self {
        Self { starts: Semaphore::new(4), copies: Semaphore::new(4), others: Semaphore::new(8) }
    }
}

/// Returns the result, and how long the action itself took.
pub async fn execute(action: Action, host: Arc<Services>) -> (Result<(), Fault>, Duration) {
    let turns = match &action {
        _ if action.parts().iter().any(|part| matches!(part, Action::Start(_))) => &host.turns.starts,
        Action::Create(_, volume) if volume.image.is_some() => &host.turns.copies,
        _ => &host.turns.others,
    };
    // A guest is paused for as long as these take.
    let is_urgent = |part: &Action| {
        matches!(part, Action::Record(..) | Action::Operate { operation: Operation::Release, .. })
    };
    let skips = std::ptr::eq(turns, &host.turns.others) && action.parts().iter().any(is_urgent);
    let turn = if skips { None } else { Some(turns.acquire().await) };
    let began = Instant::now();
    let mut work = std::pin::pin!(async {
        for part in action.parts() {
            perform(part, &host).await?;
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

async fn perform(action: &Action, host: &Arc<Services>) -> Result<(), Fault> {
    match action {
        Action::Transfer(transfer) => migration::transfer(transfer, host).await,
        Action::NotifyHandover(peer) => migration::tell(peer, host).await,
        _ => {
            let (action, host) = (action.clone(), host.clone());
            blocking(move || perform_blocking(&action, &host)).await
        }
    }
}

fn perform_blocking(action: &Action, host: &Services) -> Result<(), Fault> {
    let account = host.setup.account;
    match action {
        Action::Transfer(_) | Action::NotifyHandover(_) | Action::InOrder(_) => {
            Err(Fault::passing("internal error: a nested action"))
        }
        Action::Claim(pool, volume, epoch) => pool.claim(volume, *epoch),
        Action::Record(migration, entry) => host.ledger.record(*migration, entry),
        Action::DropLedgerEntry(migration) => host.ledger.remove(*migration),
        Action::Start(definition) => {
            make_vm_folder(&definition.folder)?;
            definition.seed.iter().try_for_each(|seed| seed.write(&definition.folder, account))?;
            definition.disks.iter().try_for_each(|disk| account.check_whole(&disk.path))?;
            host.libvirt
                .start(&Definition { boot_disk: boot_disk(definition, account), ..(**definition).clone() })
        }
        Action::Operate { vm, mark, operation: operation @ Operation::Attach(disk) } => {
            account.check_whole(&disk.path)?;
            host.libvirt.operate(*vm, *mark, operation)
        }
        Action::Operate { vm, mark, operation: Operation::Recover { shared } } => {
            host.libvirt.recover(*vm, *mark, shared, shared.iter().any(|file| account.is_out_of_room(file)))
        }
        Action::Operate { vm, mark, operation } => host.libvirt.operate(*vm, *mark, operation),
        Action::Forget { vm, folder } => {
            vm::remove_traces(*vm);
            let removed = ignore_missing(fs::remove_dir_all(folder));
            removed
                .map(drop)
                .map_err(|error| Fault::passing(format!("cannot remove {}: {error}", folder.display())))
        }
        Action::Create(pool, volume) => pool.create(volume, &host.images),
        Action::Grow(pool, volume) => pool.grow(volume),
        Action::Erase(pool, volume) => pool.erase(volume),
        Action::Snapshot(work) => crate::snapshot::perform(work, &host.libvirt),
        Action::Reserve(pool, volume) => pool.make_reserve(volume),
        Action::Mount(pool) => pool.mount(),
        Action::MakeFolder(pool) => pool.make_folder(),
        Action::RemoveFolder(pool) => pool.remove_folder(),
    }
}

/// SeaBIOS tries one disk only, so it is given the first that it could boot. UEFI tries each in turn.
fn boot_disk(definition: &Definition, account: Account) -> usize {
    if definition.vm.hardware.firmware != Firmware::Bios || definition.disks.len() < 2 {
        return 0;
    }
    definition.disks.iter().position(|disk| account.has_boot_signature(&disk.path)).unwrap_or(0)
}

/// QEMU passes through it to the UEFI variables and the seed. Those, and the serial log, are private.
pub fn make_vm_folder(folder: &std::path::Path) -> Result<(), Fault> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o711).create(folder);
    made.map_err(|error| Fault::passing(format!("cannot create {}: {error}", folder.display())))
}

/// For the log. An action's `Debug` is too long.
pub fn describe(action: &Action) -> String {
    match action {
        Action::Start(definition) => format!("start vm \"{}\"", definition.vm.name),
        Action::Operate { vm, operation, .. } => match operation {
            Operation::PressPower => format!("press the power button of vm {vm}"),
            Operation::Destroy => format!("stop vm {vm} by force"),
            Operation::Resume | Operation::Release | Operation::Recover { .. } => format!("resume vm {vm}"),
            Operation::Plug(plug) => format!("plug {} into vm {vm}", plug.nic.mac),
            Operation::Unplug(mac) => format!("unplug {mac} from vm {vm}"),
            Operation::Attach(disk) => format!("plug {} into vm {vm}", disk.path.display()),
            Operation::Detach(drive) => format!("unplug {} from vm {vm}", drive.path.display()),
            Operation::GrowDisk { path, size } => format!("grow {} to {size}", path.display()),
        },
        Action::Forget { vm, .. } => format!("remove the logs of vm {vm}"),
        Action::Create(_, volume) => format!("create volume \"{}\"", volume.name),
        Action::Grow(_, volume) => format!("grow volume \"{}\" to {}", volume.name, volume.size),
        Action::Erase(_, volume) => format!("erase volume \"{}\"", volume.name),
        Action::Claim(_, volume, epoch) => format!("claim volume \"{}\" for epoch {epoch}", volume.name),
        Action::Snapshot(work) => format!("{:?} snapshot {}", work.task.verb, work.task.tag).to_lowercase(),
        Action::Reserve(_, volume) => {
            format!("set room aside for the snapshots of volume \"{}\"", volume.name)
        }
        Action::Record(migration, entry) => format!("record {entry:?} for move {migration}"),
        Action::DropLedgerEntry(migration) => format!("forget move {migration}"),
        Action::Transfer(transfer) => format!("send to {}", transfer.peer.address),
        Action::NotifyHandover(peer) => format!("tell {}", peer.address),
        Action::InOrder(parts) if parts.is_empty() => "clear up".to_owned(),
        Action::InOrder(parts) => parts.iter().map(describe).collect::<Vec<_>>().join(", "),
        Action::Mount(pool) => format!("mount the share of {}", pool.folder().display()),
        Action::MakeFolder(pool) => format!("create {}", pool.folder().display()),
        Action::RemoveFolder(pool) => format!("remove {}", pool.folder().display()),
    }
}
