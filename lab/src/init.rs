//! A lab host's first process. It gives the host its own files, then keeps its daemons running as systemd would.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid, sethostname, setsid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use super::host::{LabHost, set_environment};
use super::layout::{Role, file, inside};
use super::switches::{pid_file, switch};

const RESTART_DELAY: Duration = Duration::from_secs(1);
const KVM: &str = "/dev/kvm";
const NONE: Option<&str> = None;

pub fn run(host: &LabHost<'_>) -> Result<()> {
    // Anywhere else, these mounts would cover the machine's own folders.
    ensure!(getpid() == Pid::from_raw(1), "this is the first process of a lab host; use `hostler lab up`");
    setsid()?;
    sethostname(host.role.name())?;
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    mount_own_files(host)?;
    let daemons = match host.role {
        Role::Switch => vec![],
        Role::Scheduler(_) => {
            let etcd = Daemon::new("etcd", &["etcd", "--config-file", "/run/lab/host/settings/etcd.json"]);
            let scheduler = Daemon::new("scheduler", &[inside::HOSTLER, "scheduler"]);
            host.lab.has_etcd.then_some(etcd).into_iter().chain([scheduler]).collect()
        }
        Role::Operator => vec![Daemon::new("gateway", &[inside::HOSTLER, "lab-gateway"])],
        Role::Node(_) => {
            let switched = |name, words| Daemon { has_switch: true, ..Daemon::new(name, words) };
            vec![
                Daemon::new("libvirtd", &["libvirtd"]),
                switched("etcd", &[inside::HOSTLER, "etcd-member"]),
                switched("scheduler", &[inside::HOSTLER, "scheduler"]),
                Daemon::new("agent", &[inside::HOSTLER, "agent"]),
            ]
        }
    };
    hostler_client::block_on(supervise(daemons))
}

fn bind(source: &Path, target: &Path) -> Result<()> {
    let mounted = mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE);
    mounted.with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

fn mount_new(kind: &str, target: &Path, options: Option<&str>) -> Result<()> {
    mount(Some(kind), target, Some(kind), MsFlags::empty(), options)
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

fn mount_own_files(host: &LabHost<'_>) -> Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
        .context("cannot make the mounts private")?;
    // The new /run is furnished elsewhere first, since it could hide the lab's own folder.
    let run = host.path("run");
    fs::create_dir_all(&run)?;
    mount_new("tmpfs", &run, Some("mode=755"))?;
    let staged = |path: &str| run.join(path.trim_start_matches("/run/"));
    for folder in [inside::BIN, inside::HOST, inside::SHARE, inside::IMAGES, "/run/lock"] {
        fs::create_dir_all(staged(folder))?;
    }
    File::create(staged(inside::HOSTLER))?;
    bind(&std::env::current_exe()?, &staged(inside::HOSTLER))?;
    bind(&host.folder(), &staged(inside::HOST))?;
    bind(&host.lab.share(), &staged(inside::SHARE))?;
    if let Some(images) = &host.lab.images {
        bind(images, &staged(inside::IMAGES))?;
        mount(
            NONE,
            &staged(inside::IMAGES),
            NONE,
            MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY,
            NONE,
        )?;
    }
    let names =
        host.lab.hosts().into_iter().map(|host| format!("{} {}\n", host.role.address(), host.role.name()));
    fs::write(run.join("hosts"), format!("127.0.0.1 localhost\n{}", names.collect::<String>()))?;
    bind(&run.join("hosts"), Path::new("/etc/hosts"))?;
    // The machine's own name servers are out of reach, and their addresses could clash with a NAT subnet.
    fs::write(run.join("resolv.conf"), format!("nameserver {}\n", Role::Operator.address()))?;
    if Path::new("/etc/resolv.conf").exists() {
        bind(&run.join("resolv.conf"), Path::new("/etc/resolv.conf"))?;
    }
    if !qemu_may_use_kvm() {
        // libvirt would find KVM as root, miss it as QEMU's user, and probe QEMU anew for every device of every VM.
        File::options().write(true).create_new(true).mode(0o000).open(run.join("no-kvm"))?;
        bind(&run.join("no-kvm"), Path::new(KVM))?;
    }
    mount(Some(&run), "/run", NONE, MsFlags::MS_MOVE, NONE).context("cannot mount /run")?;

    mount_new("proc", Path::new("/proc"), None)?;
    mount_new("sysfs", Path::new("/sys"), None)?;
    if let Role::Node(_) = host.role {
        file::LIBVIRT.iter().try_for_each(|(own, target)| bind(&own_file(own), Path::new(target)))?;
    }
    Ok(())
}

/// False where no udev has given the device to the group `kvm`. True also when there is no device to hide.
fn qemu_may_use_kvm() -> bool {
    fs::metadata(KVM)
        .map_or(true, |kvm| kvm.mode() & 0o006 == 0o006 || (kvm.gid() != 0 && kvm.mode() & 0o060 == 0o060))
}

fn own_file(name: &str) -> PathBuf {
    Path::new(inside::HOST).join(name)
}

struct Daemon {
    name: &'static str,
    words: &'static [&'static str],
    pid: Option<Pid>,
    not_before: Instant,
    /// `lab fault` has stopped it. A daemon that someone else has stopped is left so.
    is_frozen: bool,
    /// It runs only while its switch is on.
    has_switch: bool,
}

impl Daemon {
    fn new(name: &'static str, words: &'static [&'static str]) -> Self {
        Self { name, words, pid: None, not_before: Instant::now(), is_frozen: false, has_switch: false }
    }

    /// Whether this is the daemon that `lab fault` kills.
    fn is_hostler(&self) -> bool {
        self.words.first() == Some(&inside::HOSTLER) && !self.has_switch
    }

    fn start(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(own_file(&format!("{}.log", self.name)))?;
        let (program, arguments) = self.words.split_first().context("a daemon has no program")?;
        let mut command = Command::new(program);
        set_environment(&mut command)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let pid = command.spawn().with_context(|| format!("cannot start {}", self.name))?.id();
        self.pid = Some(Pid::from_raw(pid.cast_signed()));
        if self.is_hostler() {
            fs::write(own_file(file::RUNNING), pid.to_string())?;
        }
        if self.has_switch {
            fs::write(pid_file(self.name), pid.to_string())?;
        }
        Ok(())
    }

    /// Returns when to look again.
    fn tend(&mut self) -> Option<Instant> {
        let is_held = self.is_hostler() && own_file(file::HELD).exists();
        let is_off = self.has_switch && !own_file(&switch(self.name)).exists();
        match self.pid {
            Some(pid) if is_off => _ = kill(pid, Signal::SIGTERM),
            None if is_off => self.not_before = Instant::now(),
            Some(pid) if is_held => {
                // It may have ended already.
                let _ = kill(pid, Signal::SIGKILL);
            }
            None if is_held => self.not_before = Instant::now(),
            None if Instant::now() < self.not_before => return Some(self.not_before),
            // The host stays up whatever fails here, or a full disk would take its guests down too.
            None => {
                if let Err(error) = self.start() {
                    // The host's log is on the disk that may be full, and a failure to write must not end this process.
                    drop(writeln!(std::io::stderr(), "{error:#}"));
                    self.not_before = Instant::now() + RESTART_DELAY;
                    return Some(self.not_before);
                }
            }
            Some(pid) if self.is_hostler() && self.is_frozen != own_file(file::FROZEN).exists() => {
                self.is_frozen = !self.is_frozen;
                _ = kill(pid, if self.is_frozen { Signal::SIGSTOP } else { Signal::SIGCONT });
            }
            Some(_) => {}
        }
        None
    }

    fn ended(&mut self) {
        self.pid = None;
        self.not_before = Instant::now() + RESTART_DELAY;
        self.is_frozen = false;
        if self.has_switch {
            drop(fs::remove_file(pid_file(self.name)));
        }
        if self.is_hostler() {
            drop(fs::remove_file(own_file(file::RUNNING)));
        }
    }
}

async fn supervise(mut daemons: Vec<Daemon>) -> Result<()> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut prodded = signal(SignalKind::user_defined1())?;
    fs::write(own_file(file::BOOTED), "")?;
    loop {
        // Orphans too, such as each QEMU.
        while let Some(pid) = waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().and_then(|status| status.pid()) {
            daemons.iter_mut().filter(|daemon| daemon.pid == Some(pid)).for_each(Daemon::ended);
        }
        let again = daemons.iter_mut().filter_map(Daemon::tend).min();
        tokio::select! {
            _ = child_ended.recv() => {}
            _ = prodded.recv() => {}
            () = tokio::time::sleep_until(again.unwrap_or_else(Instant::now)), if again.is_some() => {}
        }
    }
}
