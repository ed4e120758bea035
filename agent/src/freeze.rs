//! Freezes a guest's file systems for the instant of a snapshot or a backup, and sees to it that they thaw.
//!
//! A frozen guest cannot write, so its thaw must not depend on the process that has asked for the freeze. A *freezer* does
//! both. It is a child process that ignores the signals which end its parent, and it thaws when its input closes, as that
//! does when the parent dies. If the freezer is killed too, the agent finds its [`FreezeNote`] and thaws the guest.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use hostler_drivers::Fault;
use hostler_drivers::vm::{FreezeNote, Libvirt};
use hostler_model::value::{Creation, Id};
use nix::sys::signal::{SigSet, Signal};

/// The freezer's two lines. The second says that the guest has stayed frozen until the parent was done.
const FROZEN: &str = "frozen";
const THAWED: &str = "thawed";

/// How long the parent waits for each line. It goes on without, and the freezer still thaws.
const AWAIT_FROZEN: Duration = Duration::from_secs(45);
const AWAIT_THAWED: Duration = Duration::from_secs(15);
/// The guest is thawed after this long, whether or not the parent is done.
const LONGEST_FREEZE: Duration = Duration::from_secs(60);
/// After this long, the freezer leaves a guest that does not answer to the agent.
const THAW_PATIENCE: Duration = Duration::from_secs(60);
const THAW_AGAIN: Duration = Duration::from_millis(500);

/// Dropping it thaws the guest.
pub struct Freeze {
    input: ChildStdin,
    lines: Receiver<String>,
}

impl Freeze {
    /// `None` if the guest has no agent, or has not frozen anything.
    pub fn begin(libvirt: &Libvirt, vm: Id, creation: Creation) -> Option<Self> {
        libvirt.ping_guest(vm, creation).ok()?;
        let mut command = Command::new("/proc/self/exe");
        command.args(["guest-freezer", libvirt.uri(), &vm.to_string(), &creation.to_string()]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take())?;
        let (sender, lines) = mpsc::channel();
        let listen = move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                drop(sender.send(line));
            }
            child.wait()
        };
        std::thread::Builder::new().spawn(listen).ok()?;
        lines.recv_timeout(AWAIT_FROZEN).is_ok_and(|line| line == FROZEN).then_some(Self { input, lines })
    }

    /// Thaws the guest. Returns whether it has been frozen all along.
    pub fn end(self) -> bool {
        drop(self.input);
        self.lines.recv_timeout(AWAIT_THAWED).is_ok_and(|line| line == THAWED)
    }
}

/// Only this node knows that a guest may be frozen, so the guest must not leave before its thaw.
pub async fn await_thaw(vm: Id) -> Result<(), Fault> {
    let began = Instant::now();
    while FreezeNote::all().contains(&vm) {
        if began.elapsed() > AWAIT_FROZEN + AWAIT_THAWED {
            return Err(Fault::passing(
                "its file systems may be frozen; start its guest agent, or restart it",
            ));
        }
        tokio::time::sleep(THAW_AGAIN).await;
    }
    Ok(())
}

/// A parent that has gone does not listen, and the guest is thawed all the same.
fn say(line: &str) {
    drop(writeln!(io::stdout(), "{line}").and_then(|()| io::stdout().flush()));
}

/// Returns whether the input has closed in time.
fn await_parent() -> bool {
    let (sender, closed) = mpsc::channel();
    drop(
        std::thread::Builder::new()
            .spawn(move || sender.send(io::stdin().read_to_end(&mut Vec::new()).is_ok())),
    );
    closed.recv_timeout(LONGEST_FREEZE).unwrap_or(false)
}

fn freeze_and_thaw(libvirt: &Libvirt, note: FreezeNote, creation: Creation) {
    let is_frozen = libvirt.freeze_guest(&note, creation).is_ok_and(|count| count > 0);
    say(if is_frozen { FROZEN } else { "" });
    let is_in_time = is_frozen && await_parent();
    let began = Instant::now();
    while began.elapsed() < THAW_PATIENCE {
        if let Ok(count) = libvirt.thaw_guest(&note, creation) {
            note.remove();
            // Windows thaws by itself after ten seconds, and then has nothing to thaw.
            return say(if is_in_time && count > 0 { THAWED } else { "" });
        }
        std::thread::sleep(THAW_AGAIN);
    }
}

/// The whole life of a freezer.
pub fn run_freezer(libvirt_uri: &str, vm: Id, creation: Creation) -> io::Result<()> {
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    nix::unistd::setsid()?;
    if let Some(note) = FreezeNote::take(vm) {
        freeze_and_thaw(&Libvirt::without_events(libvirt_uri), note, creation);
    }
    // libvirt's destructors are not safe beside other threads.
    nix::sys::signal::raise(Signal::SIGKILL).map_err(io::Error::from)
}
