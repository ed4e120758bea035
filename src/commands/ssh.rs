//! `ssh` and `tunnel`. Only its node reaches a guest on a NAT network, so the way to one leads through the scheduler.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hostler_api::wire::{Collection, Detail, ErrorCode, Phase, View};
use hostler_client::error::bad_input;
use hostler_client::workflows::inventory::Networks;
use hostler_client::{Choice, Client, connect};
use hostler_model::kinds::Kind;
use hostler_model::value::Name;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

use super::console::{listen, print_all, serve};
use super::names::{NameArg, VM, without_kind};
use crate::terminal::output::note;

/// The variable through which ssh's `ProxyCommand` finds this program. A shell would read a path that stood in it.
const PROGRAM_VARIABLE: &str = "HOSTLER_PROGRAM";
/// When standard input has ended, a tunnel ends once the guest has been quiet for this long.
const QUIET: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct SshArgs {
    /// Its name or id. The default user is that of its `cloud_init`
    #[arg(value_name = "[USER@]VM", completed_by = VM)]
    destination: String,
    /// The user to log in as
    #[arg(short = 'l', long = "user")]
    user: Option<String>,
    /// The guest's port
    #[arg(short, long, default_value = "22")]
    port: NonZeroU16,
    /// A private key, as for ssh
    #[arg(short, long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// An option for ssh, such as StrictHostKeyChecking=accept-new; may be repeated
    #[arg(short, long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
    /// A command for the guest's shell, or more of ssh's flags after `--`
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct TunnelArgs {
    /// A VM on a NAT network, by its name or id
    #[arg(name_of = VM)]
    vm: Name,
    /// The guest's TCP port
    #[arg(short, long, default_value = "22")]
    port: NonZeroU16,
    /// Listen on this port of 127.0.0.1, in place of using standard input and output; 0 picks a free one
    #[arg(long, value_name = "PORT")]
    listen: Option<u16>,
}

/// A VM's own name may hold an `@`.
async fn find_vm(client: &Client, destination: &str) -> Result<(Option<String>, View)> {
    let get = async |text: &str| -> Result<_> {
        Ok(client
            .get(Collection::Resources(Kind::Vm), &without_kind(VM, text).parse().map_err(bad_input)?)
            .await)
    };
    match (get(destination).await?, destination.split_once('@')) {
        (Err(error), Some((user, vm))) if error.code() == Some(ErrorCode::NotFound) => {
            Ok((Some(user.to_owned()), get(vm).await??))
        }
        (vm, _) => Ok((None, vm?)),
    }
}

/// The address to dial, or `None` if the VM is on a NAT network. A guest is believed only where Hostler has allocated
/// no address.
async fn direct_address(client: &Client, vm: &View) -> Result<Option<IpAddr>> {
    let networks = Networks::fetch(client).await?;
    let mut address = None;
    for nic in vm.parts(Kind::Nic) {
        let nic = client.get(Collection::Resources(Kind::Nic), &nic.parse()?).await?;
        let Detail::Nic { network, addresses, guest_addresses, .. } = nic.detail else { continue };
        if nic.phase == Phase::Detached {
            continue;
        }
        if networks.is_nat(vm, network.as_str()) {
            return Ok(None);
        }
        address = address.or(addresses.first().copied()).or(guest_addresses.first().copied());
    }
    address
        .map(Some)
        .ok_or_else(|| anyhow!("vm \"{0}\" has no known address; try `hostler console {0}`", vm.name))
}

pub async fn ssh(args: &SshArgs) -> Result<()> {
    let client = connect()?;
    let (user, vm) = find_vm(&client, &args.destination).await?;
    ensure!(
        matches!(vm.phase, Phase::Running | Phase::Migrating),
        "vm \"{}\" is {}, and not running",
        vm.name,
        vm.phase
    );
    let of_cloud_init = vm.spec.get("cloud_init").and_then(|own| Some(own.get("user")?.as_str()?.to_owned()));
    let id: hostler_model::value::Id = vm.id.parse()?;

    // ssh takes the first value of each option, so the user's come first.
    let mut ssh = Command::new("ssh");
    ssh.args(args.options.iter().flat_map(|option| ["-o", option]));
    ssh.args(args.identity.iter().flat_map(|file| ["-i".as_ref(), file.as_os_str()]));
    ssh.args(
        args.user.clone().or(user).or(of_cloud_init).into_iter().flat_map(|user| ["-l".to_owned(), user]),
    );
    // Addresses pass from VM to VM, so a host key is remembered by the VM's id.
    let alias = format!("hostler-{id}");
    ssh.args(["-o", &format!("HostKeyAlias={alias}"), "-p", &args.port.to_string()]);
    match direct_address(&client, &vm).await? {
        Some(address) => ssh.arg(address.to_string()),
        None => ssh
            .env(PROGRAM_VARIABLE, std::env::current_exe()?)
            .envs(Choice::current().variables())
            .args(["-o", &format!("ProxyCommand=\"${PROGRAM_VARIABLE}\" tunnel {id} --port %p"), &alias]),
    };
    Err(ssh.args(&args.command).exec()).context("cannot run ssh; install OpenSSH's client")
}

pub async fn tunnel(args: &TunnelArgs) -> Result<()> {
    let (client, vm, port) = (connect()?, args.vm.clone(), args.port);
    // With --listen, this is so that what is wrong is said now.
    let stream = client.tunnel(&vm, port).await?;
    if let Some(own_port) = args.listen {
        drop(stream);
        let listener = listen(own_port..=own_port, "--listen").await?;
        note("Anyone on this machine can reach the guest's port there until you press Ctrl-C.");
        let open = move || {
            let (client, vm) = (client.clone(), vm.clone());
            async move { client.tunnel(&vm, port).await }
        };
        return serve(listener, open).await;
    }
    let (from_guest, mut to_guest) = tokio::io::split(stream);
    let heard = Notify::new();
    let send = async {
        let (mut input, mut buffer) = (tokio::io::stdin(), vec![0; 64 << 10]);
        while let length @ 1.. = input.read(&mut buffer).await? {
            to_guest
                .write_all(&buffer[..length])
                .await
                .and(to_guest.flush().await)
                .context("the connection broke")?;
        }
        while tokio::time::timeout(QUIET, heard.notified()).await.is_ok() {}
        Ok(())
    };
    tokio::select! {
        printed = print_all(from_guest, &heard) => printed,
        sent = send => sent,
    }
}
