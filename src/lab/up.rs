//! `lab up`: writes each host's settings, boots them, joins the nodes by token, and adds the share.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hostler_agent::{CapacityOverride, Reserve};
use hostler_api::durable;
use hostler_api::wire::{ApplyOptions, Collection, Detail, NewToken, Phase};
use hostler_model::kinds::Kind;
use hostler_model::node::Virtualization;
use hostler_model::value::{ByteSize, Id};
use serde_json::json;

use super::host::LabHost;
use super::layout::{Lab, MOST_NODES, MOST_SCHEDULERS, Role, file, inside};
use super::schedulers::{self, until_serving};
use super::wire;
use crate::failure::bad_input;
use crate::output::{self, note};
use crate::{block_on, cli, paths};

const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(50);
const SHARE_NAME: &str = "lab";

/// The lab's hosts have no systemd, cgroups or AppArmor of their own. QEMU still runs unprivileged.
const QEMU_CONF: &str = "security_driver = \"none\"\ncgroup_controllers = []\nnamespaces = []\n\
                         stdio_handler = \"file\"\nremember_owner = 0\n";

#[derive(clap::Args)]
pub struct Args {
    /// Where the lab keeps its files, disks included
    #[arg(long)]
    dir: PathBuf,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=i64::from(MOST_NODES)))]
    nodes: u8,
    /// More than one need `--store etcd`
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=i64::from(MOST_SCHEDULERS)))]
    schedulers: u8,
    /// With etcd, each scheduler's host runs a member
    #[arg(long, value_enum, default_value = "sqlite", ignore_case = true)]
    store: Store,
    /// A folder of images for every node
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
    /// A node's id; may be repeated
    #[arg(long = "node-id", value_name = "NODE=UUID", value_delimiter = ',', value_parser = node_id)]
    node_ids: Vec<(String, Id)>,
    /// The CPUs that each node reports
    #[arg(long, default_value_t = 16)]
    cpus: u32,
    /// The memory that each node reports
    #[arg(long, default_value = "16GiB")]
    memory: ByteSize,
    /// The disk space that each node reports
    #[arg(long, default_value = "1TiB")]
    disk: ByteSize,
    /// How long a node may be silent
    #[arg(long, default_value = "8s", value_parser = cli::duration)]
    unreachable_after: Duration,
    /// How long a guest has to answer the power button
    #[arg(long, default_value = "15s", value_parser = cli::duration)]
    shutdown_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Store {
    Sqlite,
    Etcd,
}

fn node_id(text: &str) -> Result<(String, Id), String> {
    let (name, id) = text.split_once('=').ok_or("write it as node1=UUID")?;
    Ok((name.trim().to_ascii_lowercase(), id.parse().map_err(|invalid| format!("{invalid}"))?))
}

fn seconds(duration: Duration) -> u32 {
    duration.as_secs().try_into().unwrap_or(u32::MAX)
}

pub fn run(args: &Args) -> Result<()> {
    let is_node = |name: &String| (1..=args.nodes).any(|number| Role::Node(number).name() == *name);
    if let Some((name, _)) = args.node_ids.iter().find(|(name, _)| !is_node(name)) {
        return Err(bad_input(format!(
            "--node-id names {name:?}, but the nodes are node1 to node{}",
            args.nodes
        )));
    }
    let folder = |path: &PathBuf| path.canonicalize().ok().filter(|path| path.is_dir());
    let images = args
        .images
        .as_ref()
        .map(|path| folder(path).ok_or_else(|| bad_input(format!("{} is not a folder", path.display()))));
    let images = images.transpose()?;
    let has_etcd = args.store == Store::Etcd;
    if args.schedulers > 1 && !has_etcd {
        return Err(bad_input("several schedulers need a store that they share; add --store etcd"));
    }
    if has_etcd {
        ensure!(
            cfg!(feature = "etcd"),
            "this build has no etcd store; install the .deb, or build with `--features etcd`"
        );
        need(&[("etcd", "etcd-server")])?;
    }
    if args.nodes > 0 {
        check_programs()?;
    }
    // QEMU's user must be able to pass through the hosts' folders.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let lab = Lab::create(&args.dir, args.nodes, args.schedulers, has_etcd, images)?;
    if let Err(error) = start(&lab, args) {
        super::down(&lab, false).unwrap_or_else(|left| note(format_args!("{left:#}")));
        return Err(error);
    }
    note(format_args!(
        "The lab is ready, with {} node{}. To use it:",
        args.nodes,
        if args.nodes == 1 { "" } else { "s" }
    ));
    let path = lab.client_config().display().to_string();
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    let quoted = if is_plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) };
    output::line(format_args!("export {}={quoted}", paths::CLIENT_VARIABLE))
}

/// Each program with its package.
fn need(programs: &[(&str, &str)]) -> Result<()> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> =
        std::env::split_paths(&search).chain(["/usr/sbin".into(), "/usr/bin".into()]).collect();
    let missing: Vec<_> = programs
        .iter()
        .filter(|(program, _)| !folders.iter().any(|folder| folder.join(program).exists()))
        .map(|(_, package)| *package)
        .collect();
    ensure!(missing.is_empty(), "the lab needs more packages; run `apt install {}`", missing.join(" "));
    Ok(())
}

fn check_programs() -> Result<()> {
    need(&[
        ("libvirtd", "libvirt-daemon-system"),
        ("qemu-system-x86_64", "qemu-system-x86"),
        ("qemu-img", "qemu-utils"),
        ("nft", "nftables"),
    ])?;
    // A libvirtd that has never run may lack the folders that each node's own are mounted on.
    file::LIBVIRT.iter().try_for_each(|(_, target)| {
        fs::create_dir_all(target).with_context(|| format!("cannot create {target}"))
    })
}

fn start(lab: &Lab, args: &Args) -> Result<()> {
    fs::create_dir(lab.share())?;
    for host in lab.hosts() {
        [file::SETTINGS, file::STATE].iter().try_for_each(|folder| fs::create_dir_all(host.path(folder)))?;
    }
    lab.of(Role::Switch).boot()?;
    schedulers::configure(lab, seconds(args.unreachable_after))?;
    lab.scheduler_hosts().iter().try_for_each(LabHost::boot)?;
    let nodes: Vec<_> = (1..=lab.nodes).map(|number| lab.of(Role::Node(number))).collect();
    for node in &nodes {
        configure_node(node, args)?;
        node.boot()?;
    }
    block_on(schedulers::write_client_configs(lab))?;
    lab.of(Role::Operator).boot()?;
    // Each join waits for its node's new libvirtd to probe QEMU.
    std::thread::scope(|scope| {
        let joins: Vec<_> = nodes.iter().map(|node| scope.spawn(|| join(node, args))).collect();
        joins.into_iter().try_for_each(|join| join.join().unwrap_or_else(|_| bail!("a join failed")))
    })?;
    block_on(until_ready(lab))
}

fn configure_node(node: &LabHost<'_>, args: &Args) -> Result<()> {
    let config = hostler_agent::Config {
        image_folders: vec![inside::IMAGES.into()],
        allow_emulation: true,
        reserve: Reserve { memory: ByteSize(0), ..Reserve::default() },
        shutdown_timeout_seconds: seconds(args.shutdown_timeout),
        capacity: CapacityOverride {
            cpus: Some(args.cpus),
            memory: Some(args.memory),
            disk: Some(args.disk),
        },
        ..Default::default()
    };
    durable::write_toml(&node.path(file::SETTINGS).join(paths::AGENT_SETTINGS), &config, 0o644)?;
    file::LIBVIRT.iter().try_for_each(|(own, _)| fs::create_dir_all(node.path(own)))?;
    let libvirtd = format!(
        "host_uuid = \"{}\"\nauth_unix_ro = \"none\"\nauth_unix_rw = \"none\"\nunix_sock_rw_perms = \"0700\"\n",
        uuid::Uuid::new_v4()
    );
    fs::write(node.path("libvirt/etc/libvirtd.conf"), libvirtd)?;
    fs::write(node.path("libvirt/etc/qemu.conf"), QEMU_CONF)?;
    // Its agent has nothing to run as until it has joined.
    Ok(fs::write(node.path(file::HELD), "")?)
}

/// Polls until `look` gives a value, or else fails with what it said last.
pub async fn until<T>(mut look: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            result => return result,
        }
    }
}

fn join(node: &LabHost<'_>, args: &Args) -> Result<()> {
    let name = node.role.name();
    let options = NewToken { description: format!("lab {name}"), ..NewToken::default() };
    let issued = block_on(async { Ok(until_serving(node.lab).await?.create_token(&options).await?) })?;
    let mut words =
        [inside::HOSTLER, "join", issued.token.expose(), "--uplink", wire::UPLINK].map(String::from).to_vec();
    if let Some((_, id)) = args.node_ids.iter().rfind(|(named, _)| *named == name) {
        words.extend(["--node-id".to_owned(), id.to_string()]);
    }
    let joined = node.run(&words, |command| command.output())?;
    ensure!(
        joined.status.success(),
        "{name} could not join: {}",
        String::from_utf8_lossy(&joined.stderr).trim()
    );
    node.release_daemon()
}

async fn until_ready(lab: &Lab) -> Result<()> {
    let client = until_serving(lab).await?;
    let share =
        json!({"id": SHARE_NAME, "spec": [{"type": "share", "name": SHARE_NAME, "path": inside::SHARE}]});
    client.apply(&share.to_string(), &ApplyOptions::default()).await?;
    let nodes = until(async || {
        let nodes = client.list(Collection::Nodes).await?;
        if let Some(node) = nodes.iter().find(|node| node.phase != Phase::Ready) {
            bail!(
                "{} is {}: {}{}",
                node.name,
                node.phase,
                node.message,
                lab.host(node.name.as_str())?.log_tails()
            );
        }
        let share = client.get(Collection::Resources(Kind::Share), &SHARE_NAME.parse()?).await?;
        let is_everywhere =
            matches!(&share.detail, Detail::Share { nodes: able, .. } if able.len() == nodes.len());
        ensure!(is_everywhere, "the share is not usable on every node: {}", share.message);
        Ok(nodes)
    })
    .await?;
    let emulates = |detail: &Detail| matches!(detail, Detail::Node { facts, .. } if facts.virtualization == Some(Virtualization::Emulation));
    if nodes.iter().any(|node| emulates(&node.detail)) {
        note("KVM is not usable here, so guests run under emulation.");
    }
    Ok(())
}
