//! Keeps Hostler's nftables tables as the rules say, and notices when something else changes them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Output, Stdio};
use std::time::Duration;

use nftables::schema::{NfCmd, NfObject, Nftables};
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, setsockopt, socket,
    sockopt,
};
use rtnetlink::packet_core::NetlinkBuffer;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::process::Command;

use super::firewall::FirewallTable;
use super::rules::{TABLE, Table};
use crate::Fault;

const NFT_TIMEOUT: Duration = Duration::from_secs(30);
/// The kernel tells of each rule and each address of a transaction. It takes only as much of this as is waiting.
const EVENT_BYTES: usize = 64 << 20;

pub(super) struct Ruleset {
    /// `None` where the kernel would not give them; every pass then looks at the tables.
    events: Option<AsyncFd<OwnedFd>>,
    /// The tables that were last written or found whole.
    tables: Option<Vec<Table>>,
    firewall: Option<[FirewallTable; 2]>,
    /// Something else has changed one of them since.
    is_disturbed: bool,
    /// A transaction has failed, so the kernel may not hold what these say.
    is_in_doubt: bool,
}

/// Reads the next event. Returns the process whose transaction it tells of, if it names a table of Hostler's.
fn next_event(socket: &OwnedFd) -> nix::Result<Option<u32>> {
    let mut buffer = [0; 1 << 14];
    let length = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
    let is_ours = buffer[..length].windows(TABLE.len()).any(|name| name == TABLE.as_bytes());
    Ok(is_ours.then(|| NetlinkBuffer::new(&buffer).port_number()))
}

impl Ruleset {
    pub fn new() -> Self {
        Self {
            events: subscribe().ok(),
            tables: None,
            firewall: None,
            is_disturbed: false,
            is_in_doubt: true,
        }
    }

    /// Returns when something else has changed a table of Hostler's.
    pub async fn disturbed(&mut self) {
        let Some(events) = &self.events else { return std::future::pending().await };
        while !self.is_disturbed {
            let author = events.async_io(Interest::READABLE, |socket| Ok(next_event(socket)?)).await;
            // An error means that events were lost, and any of them could have been about our tables.
            self.is_disturbed = !matches!(author, Ok(None));
        }
    }

    /// Reads the events that are waiting. Those of the process `own` are no disturbance, nor is its flood of them.
    fn read_events(&mut self, own: Option<u32>) {
        let Some(events) = &self.events else { return };
        loop {
            match next_event(events.get_ref()) {
                Ok(author) => self.is_disturbed |= author.is_some() && author != own,
                Err(nix::Error::EAGAIN) => return,
                Err(_) => self.is_disturbed |= own.is_none(),
            }
        }
    }

    /// Puts back the tables if they have been disturbed, and returns whether they were. It looks at nothing first, since
    /// guests are open meanwhile.
    pub async fn repair(&mut self) -> bool {
        self.read_events(None);
        if !std::mem::take(&mut self.is_disturbed) {
            return false;
        }
        let tables = self.tables.iter().flatten().flat_map(Table::replacement);
        let commands =
            tables.chain(self.firewall.iter().flatten().flat_map(FirewallTable::replacement)).collect();
        match self.commit(commands).await {
            Ok(()) => {
                tracing::warn!("something else has changed Hostler's nftables tables, so they were put back")
            }
            Err(fault) => tracing::warn!("{fault}"),
        }
        true
    }

    fn is_trusted(&self) -> bool {
        self.events.is_some() && !self.is_in_doubt
    }

    pub async fn ensure(&mut self, tables: Vec<Table>) -> Result<(), Fault> {
        let is_current = match self.tables.as_ref().filter(|_| self.is_trusted()) {
            Some(installed) => *installed == tables,
            None => are_whole(&tables).await?,
        };
        if !is_current {
            self.commit(tables.iter().flat_map(Table::replacement).collect()).await?;
        }
        self.tables = Some(tables);
        Ok(())
    }

    /// Comes after [`Self::ensure`]. It writes only what differs, in one transaction. If that fails, the earlier rules stay.
    pub async fn ensure_firewall(&mut self, tables: [FirewallTable; 2]) -> Result<(), Fault> {
        let commands = match self.firewall.as_ref().filter(|_| self.is_trusted()) {
            Some(installed) => {
                tables.iter().zip(installed).flat_map(|(new, old)| new.changes_since(old)).collect()
            }
            None => tables.iter().flat_map(FirewallTable::replacement).collect(),
        };
        self.commit(commands).await?;
        self.firewall = Some(tables);
        self.is_in_doubt = false;
        Ok(())
    }

    async fn commit(&mut self, commands: Vec<NfCmd<'static>>) -> Result<(), Fault> {
        if !commands.is_empty() {
            self.read_events(None);
            let process = load(commands).await.inspect_err(|_| self.is_in_doubt = true)?;
            self.read_events(process);
        }
        Ok(())
    }
}

/// Returns the id of the process that has made the transaction.
pub(super) async fn load(commands: Vec<NfCmd<'static>>) -> Result<Option<u32>, Fault> {
    let transaction = Nftables { objects: commands.into_iter().map(NfObject::CmdObject).collect() };
    let text = serde_json::to_string(&transaction).map_err(Fault::passing)?;
    drop(transaction);
    // The library spells this statement as a word, which nft refuses. It always ends its rule.
    let text = text.replace(r#","notrack"]"#, r#",{"notrack":null}]"#);
    let (output, process) = run_nft(&["--json", "--file", "-"], &text).await?;
    if !output.status.success() {
        let said = Fault::one_line(&String::from_utf8_lossy(&output.stderr));
        return Err(Fault::passing(format!("nftables refused Hostler's rules: {said}")));
    }
    Ok(process)
}

fn subscribe() -> io::Result<AsyncFd<OwnedFd>> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkNetFilter)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 1 << (nix::libc::NFNLGRP_NFTABLES - 1)))?;
    setsockopt(&socket, sockopt::RcvBufForce, &EVENT_BYTES)
        .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &EVENT_BYTES))?;
    super::sys::readable(socket)
}

async fn are_whole(tables: &[Table]) -> Result<bool, Fault> {
    for table in tables {
        let family = serde_json::to_value(table.family).map_err(Fault::passing)?;
        let listing = nft(&["--terse", "list", "table", family.as_str().unwrap_or_default(), TABLE]).await?;
        let found = String::from_utf8_lossy(&listing.stdout).matches(&table.comment).count();
        if found != table.rules || listing.status.success() != (table.rules > 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) async fn nft(arguments: &[&str]) -> Result<Output, Fault> {
    run_nft(arguments, "").await.map(|(output, _)| output)
}

async fn run_nft(arguments: &[&str], input: &str) -> Result<(Output, Option<u32>), Fault> {
    let run = async {
        let mut command = Command::new("nft");
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        let process = child.id();
        let write = async move {
            // If nft stops reading, its own message says why.
            if let Some(mut stdin) = stdin {
                drop(stdin.write_all(input.as_bytes()).await);
            }
        };
        tokio::join!(child.wait_with_output(), write).0.map(|output| (output, process))
    };
    match tokio::time::timeout(NFT_TIMEOUT, run).await {
        Ok(Ok(output)) => Ok(output),
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            Err(Fault::lasting("cannot run nft; install nftables"))
        }
        Ok(Err(error)) => Err(Fault::passing(format!("cannot run nft: {error}"))),
        Err(_) => Err(Fault::passing(format!("nft did not finish in {NFT_TIMEOUT:?}"))),
    }
}
