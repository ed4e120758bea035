//! `apply`: applies a request file, waits for it, and yields its resources by kind and name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use hostler_api::wire::{Action, ApplyOptions, Collection, Erasure, ErrorCode, ProgressQuery, View};
use hostler_model::document::{self, Node, Segment};
use hostler_model::fields::{Field, Fields, Table};
use hostler_model::kinds::{Kind, Spec};
use hostler_model::params::{Given, Settings};
use hostler_model::problem::{Invalid, Problem, list, quote, suggest};
use hostler_model::request::RequestFile;
use hostler_model::value::Name;
use serde_json::{Map, Value, json};

use crate::value::{Pairs, Result, Scope, Setting, Text, if_known};
use hostler_client::error::FileProblems;
use hostler_client::request_file::{Input, read_bounded};
use hostler_client::workflows::changes;
use hostler_client::workflows::inventory::Inventory;
use hostler_client::{ClientError, Frontend, mask, parse_duration};

pub const FIELDS: Table = &[
    Field::named("file"),
    Field::named("set"),
    Field::named("timeout"),
    Field::named("network"),
    Field::named("prune"),
    Field::named("erase"),
];
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
const INVENTORY: &str = "inventory";

pub struct Apply {
    file: Text,
    set: Pairs,
    timeout: Option<Setting<Duration>>,
    /// The inventory's management network.
    network: Option<Setting<Name>>,
    prune: bool,
    erase: bool,
}

pub struct Ready {
    path: PathBuf,
    settings: Settings,
    timeout: Duration,
    network: Option<Name>,
    options: ApplyOptions,
}

/// A step's request, as far as it can be read before any step has run.
pub struct PreviewedRequest {
    pub input: Input,
    pub has_stand_ins: bool,
    pub prune: bool,
}

/// The fields of a [`View`] that a runbook may refer to.
fn fields_of(kind: Kind) -> Vec<&'static str> {
    let own: &[&str] = match kind {
        Kind::Vm => &["node", "addresses", "vcpus", "memory"],
        Kind::Volume => &["node", "share", "vm", "size"],
        Kind::Nic => &["node", "vm", "network", "addresses", "hw_addr"],
        Kind::Network => &["segment", "subnets", "mtu", "nics"],
        Kind::Share => &["source", "nodes"],
        Kind::Repository | Kind::BackupPolicy | Kind::Firewall | Kind::Project => &[],
    };
    [
        own,
        &[
            "id",
            "name",
            "type",
            "kind",
            "labels",
            "phase",
            "message",
            "settled",
            "current",
            "request",
            "created_at",
            "spec",
        ],
    ]
    .concat()
}

impl Apply {
    pub fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            file: Text::read(fields.need("file")?)?,
            set: fields.read("set", Pairs::read)?.unwrap_or_default(),
            timeout: fields.read("timeout", |node| Setting::read(node, parse_duration))?,
            network: fields.read("network", |node| {
                Setting::read(node, |text| text.parse().map_err(|Invalid(why)| why))
            })?,
            prune: fields.read("prune", Node::flag)?.unwrap_or(false),
            erase: fields.read("erase", Node::flag)?.unwrap_or(false),
        })
    }

    pub fn texts(&self) -> Vec<&Text> {
        let settings = self
            .timeout
            .iter()
            .map(|timeout| &timeout.text)
            .chain(self.network.iter().map(|network| &network.text));
        self.set.texts().chain([&self.file]).chain(settings).collect()
    }

    pub fn check(&self, scope: &Scope) -> Result<()> {
        self.timeout.iter().try_for_each(|timeout| if_known(&timeout.text, || timeout.get(scope)))
    }

    /// With `is_early`, what comes from a step is unknown.
    fn settings(&self, scope: &Scope, is_early: bool) -> Result<Settings> {
        let given = |value: &crate::value::Tree| {
            if is_early && !value.is_known() {
                Ok(Given::Unknown)
            } else {
                value.exact(scope).map(Given::Value)
            }
        };
        self.set.0.iter().map(|(name, value)| Ok((name.fill(scope)?, given(value)?))).collect()
    }

    /// `runbook` and `folder` are the runbook's name and folder, and `written` are the files that earlier steps write.
    pub fn foresee(
        &self,
        runbook: &str,
        folder: &Path,
        scope: &Scope,
        written: &[PathBuf],
    ) -> anyhow::Result<Option<PreviewedRequest>> {
        let refuse = |problem| {
            anyhow::Error::from(FileProblems {
                file: runbook.to_owned(),
                problems: vec![problem],
                is_bad_input: true,
            })
        };
        let Some(name) = self.file.is_known().then(|| self.file.fill(scope)).transpose().map_err(refuse)?
        else {
            return Ok(None);
        };
        let path = folder.join(name);
        let settings = self.settings(scope, true).map_err(refuse)?;
        if written.iter().any(|file| folder.join(file) == path) {
            return Ok(None);
        }
        let bytes = read_bounded(&path).map_err(|error| refuse(self.file.problem(error)))?;
        let parsed = RequestFile::foresee(&bytes, &settings, false, &mask::hide);
        // What has no place in the request is a fault of this step's `set`.
        if let Some(problem) =
            parsed.as_ref().err().into_iter().flatten().find(|problem| problem.at.is_none())
        {
            let entry = self.set.0.iter().find(|(name, _)| {
                problem.message.contains(&format!("parameter {}", quote(&name.outline(""))))
            });
            return Err(refuse(Problem::at(entry.map_or(self.file.at, |(name, _)| name.at), problem)));
        }
        let input = parsed.transpose().map(|parsed| Input::named(&path, parsed)).transpose()?;
        let has_stand_ins = settings.values().any(|given| *given == Given::Unknown);
        Ok(input.map(|input| PreviewedRequest { input, has_stand_ins, prune: self.prune }))
    }

    pub fn check_reference(
        path: &document::Path,
        request: Option<&PreviewedRequest>,
    ) -> std::result::Result<(), Invalid> {
        let key = |depth: usize, choices: &[&str], what: &str| match path.rest.get(depth) {
            None => Ok(None),
            Some(Segment::Key(key)) if choices.contains(&key.as_str()) => Ok(Some(key.as_str())),
            Some(Segment::Key(key)) => {
                Err(Invalid(format!("{what} {}; {}", quote(key), suggest(key, choices))))
            }
            Some(Segment::Index(_)) => Err(Invalid(format!("`{path}` has a number where a name belongs"))),
        };
        let plurals: Vec<_> =
            Kind::ALL.iter().rev().map(|kind| Collection::Resources(*kind).plural()).collect();
        let choices: Vec<_> = plurals.iter().map(String::as_str).chain([INVENTORY]).collect();
        let Some(Ok(kind)) = key(0, &choices, "an `apply` step yields no")?.map(str::parse::<Kind>) else {
            return key(1, &["all"], "an inventory has no").map(drop);
        };
        if let Some(request) = request {
            let stated = request.input.file.requests.iter().flat_map(|request| &request.resources);
            let stated: Vec<_> = stated
                .filter(|resource| resource.kind() == kind && resource.spec.is_some())
                .map(|resource| (resource.title(), resource))
                .collect();
            // One that is stated by id alone may have any name.
            if stated.iter().all(|(_, resource)| resource.name.is_some()) {
                let names: Vec<_> = stated.iter().map(|(name, _)| name.as_str()).collect();
                let name = key(1, &names, &format!("{} has no {kind}", request.input.name))?;
                let found =
                    stated.iter().find(|(own, _)| Some(own.as_str()) == name).map(|(_, resource)| resource);
                let has_no_nic = found.is_some_and(|found| {
                    found.attachments.is_empty()
                        && matches!(&found.spec, Some(Spec::Vm(vm)) if vm.nics.is_empty())
                });
                if has_no_nic
                    && matches!(path.rest.get(2..4), Some([Segment::Key(field), _]) if field == "addresses")
                {
                    return Err(Invalid(format!("`{path}` does not exist, since that VM has no NIC")));
                }
            }
        }
        key(2, &fields_of(kind), &format!("a {kind} has no")).map(drop)
    }

    pub fn prepare(&self, folder: &Path, scope: &Scope) -> Result<Ready> {
        Ok(Ready {
            path: folder.join(self.file.fill(scope)?),
            settings: self.settings(scope, false)?,
            timeout: Setting::get_or(self.timeout.as_ref(), scope, TIMEOUT)?,
            network: self.network.as_ref().map(|network| network.get(scope)).transpose()?,
            options: ApplyOptions { prune: self.prune, erase: self.erase.then(|| Erasure::ANY.to_owned()) },
        })
    }
}

impl Ready {
    pub fn target(&self) -> String {
        format!("apply {}", self.path.display())
    }

    pub async fn act(&self, frontend: &dyn Frontend) -> anyhow::Result<Value> {
        let input = Input::read(&self.path, &self.settings, frontend)?;
        let client = hostler_client::connect()?;
        let outcome = match client.apply(&input.file.to_json(), &self.options).await {
            Err(ClientError::Refused(refusal)) if refusal.code == ErrorCode::NeedsConsent => {
                let volumes = refusal.erasure.map(|erasure| erasure.volumes).unwrap_or_default();
                bail!(
                    "this would erase {}, so nothing was changed; add `erase: true` to agree",
                    list(volumes)
                );
            }
            answer => answer.map_err(|error| input.explain(error.into()))?,
        };
        for text in outcome.notes.iter().chain(&outcome.waiting) {
            frontend.say(text);
        }
        changes::until_done(&client, &outcome.changes, self.timeout, frontend).await?;

        let kept = outcome
            .changes
            .iter()
            .filter(|change| change.action != Action::Deleted && change.kind != Collection::Nodes);
        let views = client
            .progress(&ProgressQuery { ids: kept.filter_map(|change| change.id).collect(), seen: None })
            .await?
            .resources;
        let mut by_kind: BTreeMap<_, Vec<View>> = Kind::ALL.iter().map(|kind| (*kind, Vec::new())).collect();
        for view in views {
            by_kind.entry(view.kind().parse()?).or_default().push(view);
        }
        let vms = by_kind.get(&Kind::Vm).map_or(&[][..], Vec::as_slice);
        let inventory =
            Inventory::of(&client, vms, self.network.as_ref()).await.context("cannot make the inventory")?;
        let named =
            |views: &[View]| views.iter().map(|view| (view.name.as_str(), json!(view))).collect::<Value>();
        let mut yielded: Map<_, _> = by_kind
            .iter()
            .map(|(kind, views)| (Collection::Resources(*kind).plural(), named(views)))
            .collect();
        yielded.insert(INVENTORY.to_owned(), inventory.stored());
        Ok(yielded.into())
    }
}
