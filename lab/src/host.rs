//! One lab host, from outside: booting it, entering it, and ending it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use hostler_api::durable::ignore_missing;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::layout::{Lab, Role, file, inside};
use super::wire;
use hostler_client::paths;
use procfs::process::Process;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

pub struct LabHost<'a> {
    pub lab: &'a Lab,
    pub role: Role,
}

/// Namespaces belong to a thread, so work that changes them gets a thread that ends with it.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|_| Err(anyhow!("a thread of the lab failed")))
    })
}

/// What tells a process from a later one with the same id. `None` once it has ended.
fn start_stamp(pid: Pid) -> Option<String> {
    let stat = Process::new(pid.as_raw()).ok()?.stat().ok()?;
    let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    // A first process becomes a zombie only when all others of its namespace have ended.
    let has_ended = stat.state == 'X' || (stat.state, stat.num_threads) == ('Z', 1);
    (!has_ended).then(|| format!("{} {}", stat.starttime, boot.trim()))
}

/// Crashes every host. It goes on past a failure.
pub fn stop_all(lab: &Lab) -> Result<()> {
    let errors: Vec<_> = lab
        .hosts()
        .iter()
        .rev()
        .filter_map(|host| host.crash().err())
        .map(|error| format!("{error:#}"))
        .collect();
    anyhow::ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// The environment of everything that runs on a host.
pub fn set_environment(command: &mut Command) -> &mut Command {
    let own = |name| Path::new(inside::HOST).join(name);
    let mut search = std::ffi::OsString::from(format!("{}:", inside::BIN));
    search.push(std::env::var_os("PATH").unwrap_or_default());
    search.push(":/usr/sbin:/usr/bin:/sbin:/bin");
    command
        .env("PATH", search)
        // No proxy that the machine uses can be reached from the lab.
        .envs([("no_proxy", "*"), ("NO_PROXY", "*")])
        .env("LIBVIRT_DEFAULT_URI", "qemu:///system")
        .env(hostler_agent::IN_LAB, "1")
        .env(paths::SETTINGS_VARIABLE, own(file::SETTINGS))
        .env(paths::STATE_VARIABLE, own(file::STATE))
        .env(paths::CLIENT_VARIABLE, own(file::CLIENT))
}

impl LabHost<'_> {
    pub fn folder(&self) -> PathBuf {
        self.lab.folder.join(self.role.name())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// The host's first process, while the host is up.
    pub fn init(&self) -> Option<Pid> {
        let recorded = fs::read_to_string(self.path(file::INIT)).ok()?;
        let (pid, mark) = recorded.split_once(' ')?;
        let pid = Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 1)?);
        (start_stamp(pid)? == mark).then_some(pid)
    }

    pub fn namespace(&self, kind: &str) -> Result<File> {
        let name = self.role.name();
        let pid = self.init().with_context(|| {
            format!(
                "{name} is down; start it with `hostler lab fault --dir {} {name} heal`",
                self.lab.folder.display()
            )
        })?;
        File::open(format!("/proc/{pid}/ns/{kind}")).with_context(|| format!("cannot enter {name}"))
    }

    /// The last lines of each of its logs, for an error's message.
    pub fn log_tails(&self) -> String {
        let logs = fs::read_dir(self.folder()).into_iter().flatten().flatten().map(|entry| entry.path());
        let tail = |log: PathBuf| {
            let text = fs::read_to_string(&log).ok().filter(|text| !text.is_empty())?;
            let lines: Vec<_> = text.lines().collect();
            Some(format!("\n{}:\n  {}", log.display(), lines[lines.len().saturating_sub(6)..].join("\n  ")))
        };
        logs.filter(|path| path.extension() == Some(OsStr::new("log"))).filter_map(tail).collect()
    }

    fn wait_until(&self, what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !is_done()? {
            if Instant::now() > deadline {
                bail!("{} did not {what} in {PATIENCE:?}{}", self.role.name(), self.log_tails());
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    pub fn boot(&self) -> Result<()> {
        for stale in [file::BOOTED, file::RUNNING] {
            ignore_missing(fs::remove_file(self.path(stale)))?;
        }
        let log = File::options().create(true).append(true).open(self.path("init.log"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["lab-init", "--dir"]).arg(&self.lab.folder).arg(self.role.name());
        command.current_dir("/").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut init = on_own_thread(|| {
            let needs =
                "cannot make namespaces; the lab needs a real root, not that of an unprivileged container";
            unshare(CloneFlags::CLONE_NEWNET).context(needs)?;
            wire::connect(self)?;
            // Last, since a thread that has done this can start processes only.
            unshare(
                CloneFlags::CLONE_NEWNS
                    | CloneFlags::CLONE_NEWUTS
                    | CloneFlags::CLONE_NEWIPC
                    | CloneFlags::CLONE_NEWPID,
            )
            .context(needs)?;
            Ok(command.spawn()?)
        })?;
        let pid = Pid::from_raw(init.id().cast_signed());
        if let Err(error) =
            fs::write(self.path(file::INIT), format!("{pid} {}", start_stamp(pid).unwrap_or_default()))
        {
            // Nothing could find it later.
            init.kill()?;
            return Err(error).with_context(|| format!("cannot write in {}", self.folder().display()));
        }
        self.wait_until("boot", || match init.try_wait()? {
            Some(_) => bail!("{} could not boot{}", self.role.name(), self.log_tails()),
            None => Ok(self.path(file::BOOTED).exists()),
        })
    }

    /// The kernel ends every process of a namespace with its first.
    pub fn crash(&self) -> Result<()> {
        self.signal(Signal::SIGKILL);
        self.wait_until("stop", || Ok(self.init().is_none()))
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.init() {
            // It fails only if the process has just ended.
            let _ = kill(pid, signal);
        }
    }

    pub fn hold_daemon(&self) -> Result<()> {
        fs::write(self.path(file::HELD), "")?;
        self.signal(Signal::SIGUSR1);
        self.wait_until("stop its daemon", || Ok(self.init().is_none() || !self.path(file::RUNNING).exists()))
    }

    pub fn freeze_daemon(&self) -> Result<()> {
        let init = self.init().context("the host is down; heal it first")?;
        let pid =
            fs::read_to_string(self.path(file::RUNNING)).context("its daemon is down; heal it first")?;
        fs::write(self.path(file::FROZEN), "")?;
        self.signal(Signal::SIGUSR1);
        self.wait_until("freeze its daemon", || {
            Ok(Process::new_with_root(format!("/proc/{init}/root/proc/{pid}").into())?.stat()?.state == 'T')
        })
    }

    pub fn release_daemon(&self) -> Result<()> {
        for mark in [file::HELD, file::FROZEN] {
            ignore_missing(fs::remove_file(self.path(mark)))?;
        }
        self.signal(Signal::SIGUSR1);
        self.wait_until("start its daemon", || Ok(self.path(file::RUNNING).exists()))
    }

    pub fn until_libvirt_listens(&self) -> Result<()> {
        let socket = self.init().map(|pid| format!("/proc/{pid}/root/run/libvirt/libvirt-sock"));
        self.wait_until("start libvirtd", || {
            Ok(socket.as_ref().is_some_and(|socket| Path::new(socket).exists()))
        })
    }

    /// Runs a command inside the host, from the same folder as outside where it has that.
    pub fn run<T: Send>(
        &self,
        words: &[impl AsRef<OsStr> + Sync],
        finish: impl FnOnce(&mut Command) -> std::io::Result<T> + Send,
    ) -> Result<T> {
        let (program, arguments) = words.split_first().context("no command was given")?;
        let namespaces = ["net", "uts", "ipc", "pid", "mnt"].map(|kind| self.namespace(kind));
        let outside = std::env::current_dir().unwrap_or_default();
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_FS)?;
            for namespace in namespaces {
                setns(namespace?, CloneFlags::empty())
                    .with_context(|| format!("cannot enter {}", self.role.name()))?;
            }
            drop(std::env::set_current_dir(outside));
            let mut command = Command::new(program);
            finish(set_environment(command.args(arguments)))
                .with_context(|| format!("cannot run {}", program.as_ref().display()))
        })
    }
}
