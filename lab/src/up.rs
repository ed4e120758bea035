//! `lab up`: writes each host's settings, boots them, joins the nodes by token, and adds the share.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hostler_agent::{CapacityOverride, Reserve};
use hostler_api::durable;
use hostler_api::wire::{ApplyOptions, Collection, Detail, NewToken, Phase};
use hostler_drivers::network::Feature;
use hostler_model::kinds::Kind;
use hostler_model::node::Virtualization;
use hostler_model::value::{ByteSize, Id};
use serde_json::json;

use super::host::{LabHost, stop_all};
use super::layout::{Lab, Role, file, inside};
use super::schedulers::{self, until_serving};
use super::wait::until;
use super::wire;
use hostler_client::error::bad_input;
use hostler_client::{Frontend, block_on, paths};

const SHARE_NAME: &str = "lab";
const UPLOADS: &str = "state/images";

/// The lab's hosts have no systemd, cgroups or AppArmor of their own. QEMU still runs unprivileged.
const QEMU_CONF: &str = "security_driver = \"none\"\ncgroup_controllers = []\nnamespaces = []\n\
                         stdio_handler = \"file\"\nremember_owner = 0\n";

pub struct Options {
    pub dir: PathBuf,
    pub nodes: u8,
    pub schedulers: u8,
    pub has_etcd: bool,
    /// The first `schedulers` nodes are promoted.
    pub schedulers_on_nodes: bool,
    /// A folder of images for every node.
    pub images: Option<PathBuf>,
    /// The nodes that are to have a given id, by name.
    pub node_ids: Vec<(String, Id)>,
    /// These three are what each node reports as its capacity.
    pub cpus: u32,
    pub memory: ByteSize,
    pub disk: ByteSize,
    pub unreachable_after: Duration,
    pub shutdown_timeout: Duration,
}

fn seconds(duration: Duration) -> u32 {
    duration.as_secs().try_into().unwrap_or(u32::MAX)
}

/// Returns the path of the lab's client configuration.
pub fn up(options: &Options, frontend: &dyn Frontend) -> Result<PathBuf> {
    let is_node = |name: &String| (1..=options.nodes).any(|number| Role::Node(number).name() == *name);
    if let Some((name, _)) = options.node_ids.iter().find(|(name, _)| !is_node(name)) {
        return Err(bad_input(format!(
            "--node-id names {name:?}, but the nodes are node1 to node{}",
            options.nodes
        )));
    }
    let folder = |path: &PathBuf| path.canonicalize().ok().filter(|path| path.is_dir());
    let images = options
        .images
        .as_ref()
        .map(|path| folder(path).ok_or_else(|| bad_input(format!("{} is not a folder", path.display()))));
    let images = images.transpose()?;
    let has_etcd = options.has_etcd;
    if options.schedulers_on_nodes
        && (![3, 5].contains(&options.schedulers) || options.nodes < options.schedulers)
    {
        return Err(bad_input(
            "--schedulers-on-nodes makes three or five schedulers, and needs as many nodes; add --nodes 3",
        ));
    }
    if options.schedulers > 1 && !has_etcd && !options.schedulers_on_nodes {
        return Err(bad_input("several schedulers need a store that they share; add --store etcd"));
    }
    if has_etcd || options.schedulers_on_nodes {
        need(&[("etcd", "etcd-server")])?;
    }
    if options.nodes > 0 {
        check_programs()?;
    }
    // QEMU's user must be able to pass through the hosts' folders.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let lab = Lab::create(
        &options.dir,
        options.nodes,
        options.schedulers,
        has_etcd,
        options.schedulers_on_nodes,
        images,
    )?;
    if let Err(error) = start(&lab, options, frontend) {
        if let Err(left) = stop_all(&lab).and_then(|()| lab.erase()) {
            frontend.say(&format!("{left:#}"));
        }
        return Err(error);
    }
    Ok(lab.client_config())
}

/// Fails unless each of these programs is installed. Each comes with the name of its package.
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

fn start(lab: &Lab, options: &Options, frontend: &dyn Frontend) -> Result<()> {
    fs::create_dir(lab.share())?;
    for host in lab.hosts() {
        [file::SETTINGS, file::STATE].iter().try_for_each(|folder| fs::create_dir_all(host.path(folder)))?;
    }
    lab.of(Role::Switch).boot()?;
    schedulers::configure(lab, seconds(options.unreachable_after), frontend)?;
    for host in lab.first_scheduler_hosts() {
        match lab.schedulers_on_nodes {
            true => fs::write(host.path(&super::switches::switch("scheduler")), "")?,
            false => host.boot()?,
        }
    }
    let nodes: Vec<_> = (1..=lab.nodes).map(|number| lab.of(Role::Node(number))).collect();
    for node in &nodes {
        configure_node(node, options)?;
        node.boot()?;
    }
    block_on(schedulers::write_client_configs(lab))?;
    lab.of(Role::Operator).boot()?;
    // Each join waits for its node's new libvirtd to probe QEMU.
    std::thread::scope(|scope| {
        let joins: Vec<_> = nodes.iter().map(|node| scope.spawn(|| join(node, options))).collect();
        joins.into_iter().try_for_each(|join| join.join().unwrap_or_else(|_| bail!("a join failed")))
    })?;
    if lab.nodes > 0 && Feature::Tracking.try_out().is_err() {
        frontend.say("This kernel has no conntrack for bridges, so br_netfilter stands in for it in firewalls. A real node never does that.");
    }
    block_on(until_ready(lab, frontend))?;
    if lab.schedulers_on_nodes { block_on(schedulers::promote(lab, frontend)) } else { Ok(()) }
}

fn configure_node(node: &LabHost<'_>, options: &Options) -> Result<()> {
    let config = hostler_agent::Config {
        // Uploads go into the first, since the second is the user's own, and is mounted read-only.
        image_folders: vec![Path::new(inside::HOST).join(UPLOADS), inside::IMAGES.into()],
        allow_emulation: true,
        reserve: Reserve { memory: ByteSize(0), ..Reserve::default() },
        shutdown_timeout_seconds: seconds(options.shutdown_timeout),
        capacity: CapacityOverride {
            cpus: Some(options.cpus),
            memory: Some(options.memory),
            disk: Some(options.disk),
        },
        ..Default::default()
    };
    durable::write_toml(&node.path(file::SETTINGS).join(paths::AGENT_SETTINGS), &config, 0o644)?;
    fs::create_dir_all(node.path(UPLOADS))?;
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

fn join(node: &LabHost<'_>, options: &Options) -> Result<()> {
    let name = node.role.name();
    let token = NewToken { description: format!("lab {name}"), ..NewToken::default() };
    let issued = block_on(async { Ok(until_serving(node.lab).await?.create_token(&token).await?) })?;
    let mut words =
        [inside::HOSTLER, "join", issued.token.expose(), "--uplink", wire::UPLINK].map(String::from).to_vec();
    if let Some((_, id)) = options.node_ids.iter().rfind(|(named, _)| *named == name) {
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

async fn until_ready(lab: &Lab, frontend: &dyn Frontend) -> Result<()> {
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
        frontend.say("KVM is not usable here, so guests run under emulation.");
    }
    Ok(())
}
