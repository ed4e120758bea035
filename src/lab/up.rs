//! `lab up`: writes each host's settings, boots them, joins the nodes by token, and adds the share.

use std::fs;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hostler_agent::{CapacityOverride, Reserve};
use hostler_api::wire::{ApplyOptions, Collection, Detail, NewToken, Phase};
use hostler_api::{Address, Client, ClientConfig, DEFAULT_PORT, durable};
use hostler_drivers::network::Feature;
use hostler_model::node::Virtualization;
use hostler_model::resource::Kind;
use hostler_model::value::{ByteSize, Id};
use hostler_scheduler::VlanOverVxlan;
use serde_json::json;

use super::host::Host;
use super::layout::{Lab, MOST_NODES, Role, file, inside};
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
    if args.nodes > 0 {
        check_programs()?;
    }
    // QEMU's user must be able to pass through the hosts' folders.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let lab = Lab::create(&args.dir, args.nodes, images)?;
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

fn check_programs() -> Result<()> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> =
        std::env::split_paths(&search).chain(["/usr/sbin".into(), "/usr/bin".into()]).collect();
    let needed = [
        ("libvirtd", "libvirt-daemon-system"),
        ("qemu-system-x86_64", "qemu-system-x86"),
        ("qemu-img", "qemu-utils"),
        ("nft", "nftables"),
    ];
    let missing: Vec<_> = needed
        .iter()
        .filter(|(program, _)| !folders.iter().any(|folder| folder.join(program).exists()))
        .map(|(_, package)| *package)
        .collect();
    ensure!(missing.is_empty(), "the lab needs more packages; run `apt install {}`", missing.join(" "));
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
    configure_scheduler(lab, args)?;
    lab.of(Role::Scheduler).boot()?;
    let nodes: Vec<_> = (1..=lab.nodes).map(|number| lab.of(Role::Node(number))).collect();
    for node in &nodes {
        configure_node(node, args)?;
        node.boot()?;
    }
    block_on(write_client_configs(lab))?;
    lab.of(Role::Operator).boot()?;
    // Each join waits for its node's new libvirtd to probe QEMU.
    std::thread::scope(|scope| {
        let joins: Vec<_> = nodes.iter().map(|node| scope.spawn(|| join(node, args))).collect();
        joins.into_iter().try_for_each(|join| join.join().unwrap_or_else(|_| bail!("a join failed")))
    })?;
    block_on(until_ready(lab))
}

fn scheduler_address() -> Address {
    Address::Tcp { host: Role::Scheduler.address().to_string(), port: DEFAULT_PORT }
}

fn configure_scheduler(lab: &Lab, args: &Args) -> Result<()> {
    let has_vlans = Feature::Vlan.try_out().is_ok();
    if !has_vlans {
        note("This kernel has no 802.1Q, so the lab carries VLAN networks over VXLAN.");
    }
    let config = hostler_scheduler::Config {
        socket: Some(Path::new(inside::HOST).join(file::SOCKET)),
        advertise: vec![scheduler_address()],
        unreachable_after_seconds: NonZeroU32::new(seconds(args.unreachable_after))
            .unwrap_or(NonZeroU32::MIN),
        vlan_over_vxlan: (!has_vlans)
            .then(|| VlanOverVxlan { gateways: vec![Role::Operator.address().into()] }),
        ..Default::default()
    };
    // The operator reads from it how VLANs are carried.
    for role in [Role::Scheduler, Role::Operator] {
        durable::write_toml(
            &lab.of(role).path(file::SETTINGS).join(paths::SCHEDULER_SETTINGS),
            &config,
            0o644,
        )?;
    }
    Ok(())
}

fn configure_node(node: &Host<'_>, args: &Args) -> Result<()> {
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
async fn until<T>(mut look: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            result => return result,
        }
    }
}

async fn write_client_configs(lab: &Lab) -> Result<()> {
    let scheduler = lab.of(Role::Scheduler);
    let admin =
        scheduler.path(file::STATE).join(paths::SCHEDULER_STATE).join(hostler_scheduler::ADMIN_CONFIG);
    let admin = until(async || {
        ClientConfig::load(&admin)?
            .with_context(|| format!("the scheduler did not start{}", scheduler.log_tails()))
    })
    .await?;
    for host in [&scheduler, &lab.of(Role::Operator)] {
        ClientConfig { servers: vec![scheduler_address()], ..admin.clone() }
            .save(&host.path(file::CLIENT))?;
    }
    let outside = lab.client_config();
    ClientConfig { servers: vec![Address::Unix(scheduler.path(file::SOCKET))], ..admin }.save(&outside)?;
    // So that whoever ran `sudo hostler lab up` needs no sudo to use it. The socket gives nothing without the file.
    let user = std::env::var("SUDO_UID")
        .ok()
        .and_then(|uid| uid.parse().ok())
        .unwrap_or(fs::metadata(&outside)?.uid());
    std::os::unix::fs::chown(&outside, Some(user), None)?;
    until_serving(lab).await.map(drop)
}

pub async fn until_serving(lab: &Lab) -> Result<Client> {
    let client = paths::client_from(&lab.client_config())?;
    let serves = until(async || Ok(client.list(Collection::Nodes).await?)).await;
    serves
        .with_context(|| format!("the scheduler does not answer{}", lab.of(Role::Scheduler).log_tails()))
        .map(|_| client)
}

fn join(node: &Host<'_>, args: &Args) -> Result<()> {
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
