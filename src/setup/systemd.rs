//! Hostler's services under systemd. Where no package has brought their units, the binary writes the same ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use hostler_api::durable;
use hostler_client::paths;

use crate::terminal::output::note;

/// The binary that the package's units name.
const PACKAGED: &str = "/usr/bin/hostler";
const OWN_COPY: &str = "/usr/local/bin/hostler";
/// The package knows a unit by this, and replaces it.
const HEADING: &str =
    "# Written by hostler, which rewrites it. Put your own changes in with `systemctl edit`.\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Scheduler,
    Agent,
    Web,
    Etcd,
}

/// Whether the daemons are for systemd to run. It is an error if they are, and the caller may not.
pub fn is_in_charge() -> Result<bool> {
    let is_in_charge = paths::are_standard() && Path::new("/run/systemd/system").exists();
    ensure!(
        !is_in_charge || nix::unistd::geteuid().is_root(),
        "this sets up services, and needs root; run it with sudo"
    );
    if is_in_charge {
        // The scheduler's user and QEMU's must be able to pass through the folders that are made on the way.
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    }
    Ok(is_in_charge)
}

pub fn is_going_down() -> bool {
    let state = Command::new("systemctl").arg("is-system-running").output();
    state.is_ok_and(|state| state.stdout.starts_with(b"stopping"))
}

fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output =
        Command::new(program).args(arguments).output().with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn create_users() -> Result<()> {
    let users = "/usr/local/lib/sysusers.d/hostler.conf";
    install(users.as_ref(), include_bytes!("../../packaging/hostler.sysusers"), 0o644)?;
    run("systemd-sysusers", &[users]).map(drop)
}

/// The group that the scheduler and its etcd run in. Without the package, it is created first.
pub fn scheduler_group() -> Result<u32> {
    let find = || nix::unistd::Group::from_name("hostler").context("cannot look up the group `hostler`");
    if find()?.is_none() {
        create_users()?;
    }
    Ok(find()?.context("there is no group `hostler`")?.gid.as_raw())
}

/// Returns whether the file was not so already.
fn install(path: &Path, contents: &[u8], mode: u32) -> Result<bool> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(false);
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    durable::write(path, contents, mode)?;
    note(format_args!("Wrote {}", path.display()));
    Ok(true)
}

/// A path for units to name. One in a home or temporary folder would be hidden from the sandbox, or gone later.
fn lasting_binary() -> Result<PathBuf> {
    let own = std::env::current_exe().context("cannot find this binary")?;
    if own == Path::new(PACKAGED) {
        return Ok(own);
    }
    install(OWN_COPY.as_ref(), &fs::read("/proc/self/exe").context("cannot read this binary")?, 0o755)?;
    Ok(OWN_COPY.into())
}

impl Service {
    pub fn name(self) -> &'static str {
        self.unit().trim_start_matches("hostler-").trim_end_matches(".service")
    }

    fn unit(self) -> &'static str {
        match self {
            Self::Scheduler => "hostler-scheduler.service",
            Self::Agent => "hostler-agent.service",
            Self::Web => "hostler-web.service",
            Self::Etcd => "hostler-etcd.service",
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Scheduler => include_str!("../../packaging/hostler-scheduler.service"),
            Self::Agent => include_str!("../../packaging/hostler-agent.service"),
            Self::Web => include_str!("../../packaging/hostler-web.service"),
            Self::Etcd => include_str!("../../packaging/hostler-etcd.service"),
        }
    }

    /// Enables it, and returns when it runs. One that runs already is left so unless it has to change.
    pub fn run(self, must_restart: bool) -> Result<()> {
        let is_new = self.write_unit()?;
        run("systemctl", &["enable", "--quiet", self.unit()])?;
        let verb = if must_restart || is_new || self.runs_a_replaced_binary() { "restart" } else { "start" };
        if run("systemctl", &[verb, self.unit()]).is_err() {
            let log = run("journalctl", &["--unit", self.unit(), "--lines", "8", "--output", "cat"]);
            bail!("{} did not start:\n{}", self.unit(), log.unwrap_or_default().trim_end());
        }
        Ok(())
    }

    pub fn is_enabled(self) -> bool {
        run("systemctl", &["is-enabled", "--quiet", self.unit()]).is_ok()
    }

    /// Stops it, and keeps it from starting at a boot.
    pub fn disable(self) -> Result<()> {
        let exists = run("systemctl", &["cat", self.unit()]).is_ok();
        if exists {
            run("systemctl", &["disable", "--now", "--quiet", self.unit()]).map(drop)
        } else {
            Ok(())
        }
    }

    /// It fails only for a unit that does not exist.
    pub fn stop(self) {
        drop(run("systemctl", &["stop", self.unit()]));
    }

    /// It fails only for a unit that does not exist.
    pub fn restart_if_running(self) {
        drop(run("systemctl", &["try-restart", self.unit()]));
    }

    fn runs_a_replaced_binary(self) -> bool {
        let pid =
            run("systemctl", &["show", "--value", "--property", "MainPID", self.unit()]).unwrap_or_default();
        fs::read_link(format!("/proc/{}/exe", pid.trim())).is_ok_and(|binary| !binary.exists())
    }

    /// Leaves the package's unit, or an operator's own, as it is. Returns whether it wrote one.
    fn write_unit(self) -> Result<bool> {
        let path = Path::new("/etc/systemd/system").join(self.unit());
        let is_packaged = ["/lib", "/usr/lib"]
            .iter()
            .any(|lib| Path::new(lib).join("systemd/system").join(self.unit()).exists());
        if is_packaged || durable::read(&path)?.is_some_and(|old| !old.starts_with(HEADING)) {
            return Ok(false);
        }
        if self != Self::Agent {
            create_users()?;
        }
        let text = HEADING.to_owned() + &self.text().replace(PACKAGED, &lasting_binary()?.to_string_lossy());
        let is_new = install(&path, text.as_bytes(), 0o644)?;
        run("systemctl", &["daemon-reload"])?;
        Ok(is_new)
    }
}
