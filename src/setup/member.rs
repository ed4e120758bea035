//! What a node's agent does to its host when the node is promoted or demoted. Each step can be repeated.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use hostler_api::durable::{self, ignore_missing};
use hostler_api::lock;
use hostler_api::membership::{ControlPlaneFiles, Membership};
use hostler_api::tls::Fingerprint;
use hostler_api::wire::{MemberOrder, MemberReport, SettingsEdit};
use hostler_client::paths;
use hostler_lab::switches;

use super::systemd::{self, Service};

pub struct Member {
    files: ControlPlaneFiles,
    settings_file: PathBuf,
    is_in_lab: bool,
    /// The last order that has been carried out whole, and whether the host then served the web console. While the order
    /// stays the same, a service that an admin has stopped stays stopped.
    done: Mutex<Option<(MemberOrder, bool)>>,
}

impl hostler_agent::MemberHost for Member {
    fn is_member(&self) -> bool {
        self.files.membership_file().exists() || self.files.etcd_folder().exists()
    }

    fn carry_out(&self, order: &MemberOrder) -> MemberReport {
        let mut done = lock(&self.done);
        let (tenure, work): (_, &dyn Fn() -> Result<()>) = match order {
            MemberOrder::Prepare { tenure } => (Some(*tenure), &|| self.prepare()),
            MemberOrder::Run(membership) => (Some(membership.tenure), &|| self.run(membership)),
            MemberOrder::Leave => (None, &|| self.leave()),
        };
        let mut report = MemberReport { tenure, ..MemberReport::default() };
        if done.as_ref().is_none_or(|(last, _)| last != order) {
            *done = None;
            match work() {
                Ok(()) => *done = Some((order.clone(), !self.is_in_lab && Service::Web.is_enabled())),
                Err(error) => report.fault = Some(format!("{error:#}")),
            }
        }
        report.runs_console = done.as_ref().is_some_and(|(_, runs_console)| *runs_console);
        // After a fault, the file may just not have been replaced yet.
        if let (MemberOrder::Run(membership), None) = (order, &report.fault) {
            let edited = self.settings_in_use().filter(|text| *text != membership.settings);
            report.edited_settings = edited.map(|to| SettingsEdit { from: membership.settings.clone(), to });
        }
        report
    }
}

fn erase(folder: &Path) -> Result<()> {
    ignore_missing(fs::remove_dir_all(folder))
        .map(drop)
        .with_context(|| format!("cannot remove {}", folder.display()))
}

impl Member {
    pub fn of_this_host() -> Self {
        Self {
            files: ControlPlaneFiles::beside(&paths::state_folder().join(paths::SCHEDULER_STATE)),
            settings_file: paths::settings_folder().join(paths::SCHEDULER_SETTINGS),
            is_in_lab: std::env::var_os(hostler_agent::IN_LAB).is_some(),
            done: Mutex::default(),
        }
    }

    fn prepare(&self) -> Result<()> {
        ensure!(
            self.is_in_lab || systemd::is_in_charge()?,
            "a promoted node needs systemd, and the usual folders"
        );
        self.leave()?;
        hostler_scheduler::check_etcd_program().map_err(|why| anyhow!(why))
    }

    fn run(&self, membership: &Membership) -> Result<()> {
        let before = self.files.membership()?;
        // A scheduler that found such a store would serve it.
        ensure!(
            membership.is_founding || before.is_some() || !self.files.sqlite().exists(),
            "it has the store of another scheduler; move {} away",
            self.files.scheduler_folder.display()
        );
        let has_other_settings =
            before.as_ref().map_or(!membership.is_founding, |before| before.settings != membership.settings);
        if has_other_settings {
            self.write_settings(&membership.settings, before.map(|before| before.settings))?;
        }
        self.write_membership(membership)?;
        self.start(Service::Etcd, false)?;
        if membership.serves {
            let is_shared = durable::read(&self.settings_file)?.unwrap_or_default() == membership.settings;
            let has_started = self.files.settings_in_use().exists();
            let must_restart =
                is_shared && self.settings_in_use().is_none() && (has_started || has_other_settings);
            self.start(Service::Scheduler, must_restart)?;
            if membership.runs_console && !self.is_in_lab {
                Service::Web.run(must_restart)?;
            }
        }
        Ok(())
    }

    /// The text of the settings file, if the scheduler has last started with that.
    fn settings_in_use(&self) -> Option<String> {
        let text = durable::read(&self.settings_file).ok()?.unwrap_or_default();
        let used = durable::read(&self.files.settings_in_use()).ok()??;
        (used == Fingerprint::of(text.as_bytes()).to_string()).then_some(text)
    }

    /// A file that someone has written on this host is kept beside the new one.
    fn write_settings(&self, text: &str, last_shared: Option<String>) -> Result<()> {
        let old = durable::read(&self.settings_file)?;
        if old.as_deref() == Some(text) {
            return Ok(());
        }
        if let Some(own) = old.filter(|old| Some(old) != last_shared.as_ref()) {
            durable::write(&self.settings_file.with_added_extension("replaced"), own.as_bytes(), 0o644)?;
        }
        let folder = durable::folder_of(&self.settings_file);
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(durable::write(&self.settings_file, text.as_bytes(), 0o644)?)
    }

    /// The file holds the authority's key, so only root and the scheduler's user can read it.
    fn write_membership(&self, membership: &Membership) -> Result<()> {
        let path = self.files.membership_file();
        let draft = path.with_added_extension("next");
        durable::write_toml(&draft, membership, 0o600)?;
        let group = if self.is_in_lab { None } else { Some(systemd::scheduler_group()?) };
        std::os::unix::fs::chown(&draft, None, group)
            .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o640)))
            .and_then(|()| fs::rename(&draft, &path))
            .and_then(|()| fs::File::open(durable::folder_of(&path))?.sync_all())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// A scheduler with a store of its own is the cluster's only one, and stays.
    fn leave(&self) -> Result<()> {
        if self.files.membership()?.is_some_and(|membership| self.files.is_store_in_etcd(&membership)) {
            self.stop(Service::Web)?;
            self.stop(Service::Scheduler)?;
            erase(&self.files.scheduler_folder)?;
        }
        if hostler_agent::MemberHost::is_member(self) {
            self.stop(Service::Etcd)?;
            let path = self.files.membership_file();
            ignore_missing(fs::remove_file(&path))
                .with_context(|| format!("cannot remove {}", path.display()))?;
            erase(&self.files.etcd_folder())?;
            tracing::info!("this node is no member of etcd any more, and has erased its copy");
        }
        Ok(())
    }

    fn start(&self, service: Service, must_restart: bool) -> Result<()> {
        match self.is_in_lab {
            true if must_restart => self.stop(service).and_then(|()| switches::turn_on(service.name())),
            true => switches::turn_on(service.name()),
            false => service.run(must_restart),
        }
    }

    fn stop(&self, service: Service) -> Result<()> {
        if self.is_in_lab { switches::turn_off(service.name()) } else { service.disable() }
    }
}
