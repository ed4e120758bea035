//! `init` and `join`. Each step looks at what is there first, so both can be repeated, also after a failure.

mod console;
mod member;
mod settings;
mod systemd;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hostler_agent::{AgentError, Config, Folders, JoinOptions, Member};
use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ErrorCode, NewToken, Phase, View};
use hostler_api::{Address, ClientConfig, JoinToken};
use hostler_client::error::bad_input;
use hostler_client::mask::one_line;
use hostler_client::request_file::read_bounded;
use hostler_client::{Client, parse_duration, paths};
use hostler_model::placement::CONTROL_PLANE_TAINT;
use hostler_model::value::{Effect, Id, Name, Taint, parse_label};

pub use member::Member as MemberHost;
pub use systemd::{Service, is_going_down, is_in_charge};

use crate::terminal::output::{self, note};
use settings::{Edited, NodeSettings};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct InitArgs {
    /// Keep VMs off this host, unless they tolerate its taint
    #[arg(long)]
    dedicated: bool,
    /// An address that other hosts reach this one at; the default is the host's own. May be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    advertise: Vec<Address>,
    /// Do not start the web console's service
    #[arg(long)]
    no_web: bool,
    #[command(flatten)]
    node: NodeArgs,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// What `hostler token create` printed
    // Read as a plain string, since clap would quote a damaged token, secret and all.
    #[arg(required_unless_present = "token_file")]
    token: Option<String>,
    /// Read the token from this file, which keeps it out of the process list; `-` reads standard input
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// Join, and leave starting the agent to you
    #[arg(long)]
    no_start: bool,
    #[command(flatten)]
    node: NodeArgs,
}

#[derive(clap::Args)]
struct NodeArgs {
    /// The node's name; the default is the host's
    #[arg(long, alias = "node-name")]
    name: Option<Name>,
    /// The node's id; the default is a new one
    #[arg(long, value_name = "UUID")]
    node_id: Option<Id>,
    /// A label for the node; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// A taint for the node; may be repeated
    #[arg(long = "taint", value_name = "KEY=VALUE:EFFECT", value_delimiter = ',')]
    taints: Vec<Taint>,
    #[command(flatten)]
    settings: NodeSettings,
    /// How long to wait for the node to be Ready
    #[arg(long, default_value = "3m", value_parser = parse_duration)]
    timeout: Duration,
}

/// This host as a node, with all its input checked and nothing changed yet.
struct Node {
    options: JoinOptions,
    settings: Edited<Config>,
    folders: Folders,
    timeout: Duration,
}

pub async fn init(mut args: InitArgs) -> Result<()> {
    if !args.node.taints.iter().any(|taint| taint.key == CONTROL_PLANE_TAINT) {
        let effect = if args.dedicated { Effect::NoSchedule } else { Effect::PreferNoSchedule };
        args.node.taints.push(Taint { key: CONTROL_PLANE_TAINT.to_owned(), value: String::new(), effect });
    }
    let node = Node::new(args.node)?;
    let settings = settings::of_scheduler(&args.advertise)?;
    ensure!(
        systemd::is_in_charge()?,
        "`init` needs systemd, and the usual folders; otherwise run `hostler scheduler` under your own supervisor, then `hostler token create` and `hostler join`"
    );
    let admin = || ClientConfig::load(&paths::admin_file());
    if node.folders.identity().exists() && !paths::state_folder().join(paths::SCHEDULER_STATE).exists() {
        return Err(AgentError::OtherCluster(node.folders.private()).into());
    }
    let has_changed = settings.save()?;
    Service::Scheduler.run(has_changed)?;
    let admin =
        admin()?.context("the scheduler has written no admin.toml; see `journalctl -u hostler-scheduler`")?;
    let ca = Fingerprint::of_certificate(&admin.ca)?;
    let token = async || {
        let options = NewToken {
            ttl_seconds: Some(600),
            description: "hostler init".to_owned(),
            ..NewToken::default()
        };
        let token: JoinToken = Client::new(&admin)?.create_token(&options).await?.token.expose().parse()?;
        // Over loopback, so that this node does not depend on the host's address.
        Ok(JoinToken { servers: admin.servers.clone(), ..token })
    };
    node.enrol(ca, token, true).await?;
    if !args.no_web {
        console::start(&Client::new(&admin)?, &settings.value.web, has_changed).await?;
    }
    note(
        "To add a host, run `hostler token create` here, and `hostler join TOKEN` there.\n\
         To start a VM, run `hostler apply -f FILE --wait` here.",
    );
    Ok(())
}

pub async fn join(args: JoinArgs) -> Result<()> {
    let text = match &args.token_file {
        Some(path) => hostler_model::document::decode(&read_bounded(path)?).map_err(bad_input)?,
        None => args.token.unwrap_or_default(),
    };
    let token: JoinToken = text.parse().map_err(bad_input)?;
    let node = Node::new(args.node)?;
    let starts = !args.no_start && systemd::is_in_charge()?;
    node.enrol(token.ca, async || Ok(token), starts).await?;
    note(if starts {
        "On the scheduler's host, `hostler get nodes` lists it, and `hostler apply -f FILE --wait` starts VMs."
    } else {
        "It is Ready while `hostler agent` runs here."
    });
    Ok(())
}

impl Node {
    fn new(args: NodeArgs) -> Result<Self> {
        let name = match args.name {
            Some(name) => name,
            None => {
                nix::unistd::gethostname()?.to_string_lossy().to_lowercase().parse().map_err(bad_input)?
            }
        };
        Ok(Self {
            options: JoinOptions {
                name,
                id: args.node_id,
                labels: args.labels.into_iter().collect(),
                taints: args.taints,
            },
            settings: args.settings.edit()?,
            folders: Folders(paths::state_folder()),
            timeout: args.timeout,
        })
    }

    async fn enrol(
        &self,
        ca: Fingerprint,
        token: impl AsyncFnOnce() -> Result<JoinToken>,
        starts: bool,
    ) -> Result<()> {
        let (member, is_new) = match Member::find(ca, &self.folders).await? {
            Some(member) => (member, false),
            None => {
                // The agent of a node that was removed has the folder locked.
                if starts {
                    Service::Agent.stop();
                }
                let token = token().await?;
                (
                    hostler_agent::join(&token, self.options.clone(), &self.settings.value, &self.folders)
                        .await?,
                    true,
                )
            }
        };
        let has_changed = self.settings.save()?;
        let view = member.status().await.ok();
        let name = view.as_ref().map_or(&self.options.name, |view| &view.name);
        let verb = if is_new { "joined" } else { "has already joined" };
        output::line(format_args!("node/{name} {verb}, with the id {}", member.id))?;
        for warning in &member.warnings {
            note(format_args!("warning: {warning}."));
        }
        if view.as_ref().is_some_and(|view| !is_new && self.differs_from(view)) {
            note("Its name, id, labels and taints were set when it joined, and stay as they are.");
        }
        if !starts {
            return Ok(());
        }
        // An agent that is not Ready may only lack settings that have been corrected since.
        Service::Agent.run(has_changed || view.as_ref().is_none_or(|view| view.phase != Phase::Ready))?;
        if let Some(fault) = hostler_agent::lasting_fault(&self.settings.value) {
            bail!("node {name} has joined, but is NotReady: {fault}. Then run this again");
        }
        self.until_ready(&member).await?;
        output::line(format_args!("node/{name} is Ready"))
    }

    fn differs_from(&self, view: &View) -> bool {
        let JoinOptions { name, id, labels, taints } = &self.options;
        *name != view.name
            || id.is_some_and(|id| id.to_string() != view.id)
            || hostler_model::placement::unmatched(labels, &view.labels).is_some()
            || matches!(&view.detail, hostler_api::wire::Detail::Node { taints: held, .. } if taints.iter().any(|taint| !held.contains(taint)))
    }

    async fn until_ready(&self, member: &Member) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        let mut said = String::new();
        loop {
            let cause = match member.status().await {
                Ok(view) if view.phase == Phase::Ready && view.current => return Ok(()),
                Ok(view) if !view.current => "its agent has not reported yet".to_owned(),
                Ok(view) => one_line(&view.message),
                Err(error) if error.is_passing() || error.code() == Some(ErrorCode::Expired) => {
                    error.to_string()
                }
                Err(error) => return Err(error.into()),
            };
            if Instant::now() >= deadline {
                bail!(
                    "the node is not Ready after {}: {cause}. See `hostler doctor`",
                    humantime::format_duration(self.timeout)
                );
            }
            if cause != said {
                note(format_args!("Waiting for the node: {cause}"));
            }
            said = cause;
            tokio::time::sleep(POLL).await;
        }
    }
}
