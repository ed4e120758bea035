//! Backup policies: which VMs are backed up where, when, and for how long.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::repository::read_password;
use crate::document::Node;
use crate::fields::Shape::{Any, Integer, Map, Text};
use crate::fields::{Fields, Object, Result, Table, Written, field, keys_of};
use crate::placement::{Selector, read_plain_selector};
use crate::schedule::{Schedule, Zone};
use crate::value::{Id, Reference, Secret};

/// Every field can be edited, and takes effect at the policy's next run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackupPolicy<R = Id> {
    pub repository: R,
    pub selector: Selector,
    /// It selects among the VMs of every project, and not only those of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_projects: bool,
    pub schedule: Schedule,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Zone>,
    /// `None` keeps every backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Schedule>,
    /// With it, each run also stores the scheduler's own backup. No node is given it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_password: Option<Secret>,
}

/// A backup stays if any of these rules keeps it. `daily: 7` keeps the last backup of each of the last seven days that
/// have one, and so on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keep {
    pub last: u16,
    pub hourly: u16,
    pub daily: u16,
    pub weekly: u16,
    pub monthly: u16,
    pub yearly: u16,
}

pub(crate) const KEYS: Table = keys_of!(BackupPolicy {
    repository: [field("repository", Text, "Where the backups go.").required()],
    selector: [field("selector", Any, "The labels of the VMs to back up. `{}` is every VM of its project.")
        .required()],
    all_projects: [field(
        "all_projects",
        crate::fields::Shape::Flag,
        "Selects among the VMs of every project."
    )],
    schedule: [field("schedule", Text, "When to run, as in a crontab.").required()],
    timezone: [field("timezone", Text, "Such as `Europe/Berlin`. The default is UTC.")],
    keep: [field("keep", Map(&[KEEP_KEYS]), "Which backups of each VM stay. Without it, all do.")],
    verify: [field("verify", Text, "When to read the repository's backups back, as in a crontab.")],
    cluster_password: [field(
        "cluster_password",
        Text,
        "Also stores the scheduler's backup, encrypted with this."
    )],
});

const KEEP_KEYS: Table = keys_of!(Keep {
    last: [field("last", Integer, "The newest backups.")],
    hourly: [field("hourly", Integer, "The last backup of so many hours.")],
    daily: [field("daily", Integer, "The last backup of so many days.")],
    weekly: [field("weekly", Integer, "The last backup of so many weeks.")],
    monthly: [field("monthly", Integer, "The last backup of so many months.")],
    yearly: [field("yearly", Integer, "The last backup of so many years.")],
});

impl BackupPolicy<Reference> {
    pub(crate) fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            repository: fields.need("repository")?.parse()?,
            selector: read_plain_selector(fields.need("selector")?)?,
            all_projects: fields.read("all_projects", Node::flag)?.unwrap_or_default(),
            schedule: fields.need("schedule")?.parse()?,
            timezone: fields.read("timezone", Node::parse)?,
            keep: fields.read("keep", Keep::read)?,
            verify: fields.read("verify", Node::parse)?,
            cluster_password: fields.read("cluster_password", read_password)?,
        })
    }
}

impl<R> BackupPolicy<R> {
    pub(super) fn write(&self, object: Object) -> Object
    where
        R: Written,
    {
        let Self { repository, selector, all_projects, schedule, timezone, keep, verify, cluster_password } =
            self;
        object
            .with("repository", repository)
            .even_if_empty("selector", &json!(selector))
            .with("all_projects", &all_projects.then_some(true))
            .with("schedule", schedule)
            .with("timezone", timezone)
            .with("keep", &keep.map(Keep::written))
            .with("verify", verify)
            .with("cluster_password", cluster_password)
    }

    pub(super) fn with_repository<S>(&self, repository: S) -> BackupPolicy<S> {
        BackupPolicy {
            repository,
            selector: self.selector.clone(),
            all_projects: self.all_projects,
            schedule: self.schedule.clone(),
            timezone: self.timezone.clone(),
            keep: self.keep,
            verify: self.verify.clone(),
            cluster_password: self.cluster_password.clone(),
        }
    }
}

impl Keep {
    fn read(node: &Node) -> Result<Self> {
        let fields = Fields::of(node, "keep", &[KEEP_KEYS])?;
        let count = |key| Ok(fields.read(key, |node| node.integer(key, 0..=u16::MAX))?.unwrap_or_default());
        let keep = Self {
            last: count("last")?,
            hourly: count("hourly")?,
            daily: count("daily")?,
            weekly: count("weekly")?,
            monthly: count("monthly")?,
            yearly: count("yearly")?,
        };
        if keep == Self::default() {
            return Err(node.problem(
                "this would keep no backup; give a count above 0, or leave `keep` out to keep all",
            ));
        }
        Ok(keep)
    }

    /// Without the rules that keep nothing.
    fn written(self) -> serde_json::Value {
        let mut written = json!(self);
        if let Some(rules) = written.as_object_mut() {
            rules.retain(|_, count| *count != 0);
        }
        written
    }
}
