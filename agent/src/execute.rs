//! Carries out the planner's actions through the drivers.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::durable::ignore_missing;
use hostler_drivers::Fault;
use hostler_drivers::vm::{self, Definition, Operation};
use tokio::sync::Semaphore;

use crate::daemon::Host;
use crate::plan::Action;
use crate::probe::blocking;

/// An action that takes longer than this gives up its turn, so that a few hung ones hold up no others.
const TURN: Duration = Duration::from_secs(10);

/// How many actions of a sort begin at once. More would only slow each other down.
pub struct Turns {
    starts: Semaphore,
    copies: Semaphore,
    others: Semaphore,
}

impl Default for Turns {
    fn default() -> Self {
        Self { starts: Semaphore::new(4), copies: Semaphore::new(4), others: Semaphore::new(8) }
    }
}

/// Returns the result, and how long the action itself took.
pub async fn execute(action: Action, host: Arc<Host>) -> (Result<(), Fault>, Duration) {
    let turns = match &action {
        Action::Start(_) => &host.turns.starts,
        Action::Create(_, volume) if volume.image.is_some() => &host.turns.copies,
        _ => &host.turns.others,
    };
    let turn = turns.acquire().await;
    let (began, worker) = (Instant::now(), host.clone());
    let mut work = std::pin::pin!(blocking(move || perform(&action, &worker)));
    let result = match tokio::time::timeout(TURN, &mut work).await {
        Ok(result) => result,
        Err(_) => {
            drop(turn);
            work.await
        }
    };
    (result, began.elapsed())
}

fn perform(action: &Action, host: &Host) -> Result<(), Fault> {
    match action {
        Action::Start(definition) => make_vm_folder(definition).and_then(|()| host.libvirt.start(definition)),
        Action::Operate { vm, mark, operation } => host.libvirt.operate(*vm, *mark, operation),
        Action::Forget { vm, folder } => {
            vm::remove_domain_log(*vm);
            let removed = ignore_missing(fs::remove_dir_all(folder));
            removed
                .map(drop)
                .map_err(|error| Fault::passing(format!("cannot remove {}: {error}", folder.display())))
        }
        Action::Create(pool, volume) => pool.create(volume, &host.images),
        Action::Grow(pool, volume) => pool.grow(volume),
        Action::Erase(pool, volume) => pool.erase(volume),
        Action::Mount(pool) => pool.mount(),
        Action::MakeFolder(pool) => pool.make_folder(),
        Action::RemoveFolder(pool) => pool.remove_folder(),
    }
}

/// QEMU passes through it to the UEFI variables. libvirt makes those, and the serial log, private.
fn make_vm_folder(definition: &Definition) -> Result<(), Fault> {
    let folder = &definition.folder;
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
            Operation::Resume => format!("resume vm {vm}"),
            Operation::Plug(plug) => format!("plug {} into vm {vm}", plug.nic.mac),
            Operation::Unplug(mac) => format!("unplug {mac} from vm {vm}"),
            Operation::GrowDisk { path, size } => format!("grow {} to {size}", path.display()),
        },
        Action::Forget { vm, .. } => format!("remove the logs of vm {vm}"),
        Action::Create(_, volume) => format!("create volume \"{}\"", volume.name),
        Action::Grow(_, volume) => format!("grow volume \"{}\" to {}", volume.name, volume.size),
        Action::Erase(_, volume) => format!("erase volume \"{}\"", volume.name),
        Action::Mount(pool) => format!("mount the share of {}", pool.folder().display()),
        Action::MakeFolder(pool) => format!("create {}", pool.folder().display()),
        Action::RemoveFolder(pool) => format!("remove {}", pool.folder().display()),
    }
}
