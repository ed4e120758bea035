//! Keeps Hostler's nftables tables as the rules say, and notices when something else changes them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Output, Stdio};
use std::time::Duration;

use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::process::Command;

use super::rules::{TABLE, Table, transaction};
use crate::Fault;

const NFT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Firewall {
    /// `None` where the kernel would not give them; every pass then looks at the tables.
    events: Option<AsyncFd<OwnedFd>>,
    /// The tables that were last written or found whole.
    installed: Vec<Table>,
    /// An event has named one of them since.
    suspect: bool,
}

impl Firewall {
    pub fn new() -> Self {
        Self { events: subscribe().ok(), installed: Vec::new(), suspect: true }
    }

    /// Returns when anyone, this process included, has changed a table of Hostler's.
    pub async fn changed(&mut self) {
        let Some(events) = &self.events else { return std::future::pending().await };
        let mut buffer = vec![0; 1 << 14];
        loop {
            let read = |socket: &OwnedFd| Ok(recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?);
            // An error means that events were lost, and any of them could have been ours.
            let length = events.async_io(Interest::READABLE, read).await;
            if length.map_or(true, |length| {
                buffer[..length].windows(TABLE.len()).any(|name| name == TABLE.as_bytes())
            }) {
                self.suspect = true;
                return;
            }
        }
    }

    pub async fn ensure(&mut self, tables: [Table; 4]) -> Result<(), Fault> {
        self.discard_events();
        let installed = std::mem::take(&mut self.installed);
        let is_current = match installed.as_slice() {
            [] => are_whole(&tables).await?,
            installed if installed != tables => false,
            _ => (!self.suspect && self.events.is_some()) || are_whole(&tables).await?,
        };
        if !is_current {
            load(&tables).await?;
        }
        self.installed = tables.into();
        self.suspect = false;
        Ok(())
    }

    /// The look that follows covers whatever these events were about.
    fn discard_events(&mut self) {
        let Some(events) = &self.events else { return };
        while recv(events.as_raw_fd(), &mut [0], MsgFlags::empty()) != Err(nix::Error::EAGAIN) {
            self.suspect = true;
        }
    }
}

pub(super) async fn load(tables: &[Table]) -> Result<(), Fault> {
    let transaction = serde_json::to_string(&transaction(tables)).map_err(Fault::passing)?;
    let output = nft(&["--json", "--file", "-"], &transaction).await?;
    if !output.status.success() {
        let said = Fault::one_line(&String::from_utf8_lossy(&output.stderr));
        return Err(Fault::passing(format!("nftables refused Hostler's rules: {said}")));
    }
    Ok(())
}

fn subscribe() -> io::Result<AsyncFd<OwnedFd>> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkNetFilter)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 1 << (nix::libc::NFNLGRP_NFTABLES - 1)))?;
    super::sys::readable(socket)
}

async fn are_whole(tables: &[Table]) -> Result<bool, Fault> {
    for table in tables {
        let family = serde_json::to_value(table.family).map_err(Fault::passing)?;
        let listing =
            nft(&["--terse", "list", "table", family.as_str().unwrap_or_default(), TABLE], "").await?;
        let found = String::from_utf8_lossy(&listing.stdout).matches(&table.comment).count();
        if found != table.rules || listing.status.success() != (table.rules > 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) async fn nft(arguments: &[&str], input: &str) -> Result<Output, Fault> {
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
        let write = async move {
            // If nft stops reading, its own message says why.
            if let Some(mut stdin) = stdin {
                drop(stdin.write_all(input.as_bytes()).await);
            }
        };
        tokio::join!(child.wait_with_output(), write).0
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
