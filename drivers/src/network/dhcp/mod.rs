//! Answers each guest's DHCP and router solicitations on its own tap, straight from its NIC's spec. There is no lease
//! database.

mod advertisement;
mod v4;
mod v6;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use hostler_model::kinds::Subnet;
use hostler_model::value::{Id, MacAddr};
use nix::sys::socket::{MsgFlags, recv, send};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

use super::sys::{dhcp_socket, readable};

/// Long, since a guest must keep its address while the agent is down. It still asks again every few hours.
const LEASE_SECONDS: u32 = 365 * 24 * 60 * 60;
const RENEW_SECONDS: u32 = 60 * 60;
const REBIND_SECONDS: u32 = 2 * 60 * 60;
const ADVERTISE_EVERY: Duration = Duration::from_secs(10 * 60);
/// A guest that floods requests gets no more of the agent than this allows.
const PAUSE: Duration = Duration::from_millis(10);

/// All that one NIC is told of one family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub mac: MacAddr,
    pub server_mac: MacAddr,
    pub address: IpAddr,
    pub subnet: Subnet,
    pub mtu: Option<u32>,
    pub hostname: Option<String>,
}

impl Lease {
    /// The frames that answer `frame`. Checksums are not read: virtio leaves them unfinished.
    fn answers(&self, frame: &[u8]) -> Vec<Vec<u8>> {
        match self.address {
            IpAddr::V4(address) => Vec::from_iter(v4::answer(self, address, frame)),
            IpAddr::V6(_) if advertisement::is_solicited(frame) => advertisement::frames(self),
            IpAddr::V6(address) => Vec::from_iter(v6::answer(self, address, frame)),
        }
    }

    /// The search list as DNS spells names, without the compression that only DHCP for IPv4 allows.
    fn encoded_search_list(&self) -> Vec<u8> {
        let labels = self.subnet.search_list().iter().flat_map(|domain| domain.split('.').chain([""]));
        labels.flat_map(|label| std::iter::once(label.len() as u8).chain(label.bytes())).collect()
    }
}

struct Responder {
    tap_index: u32,
    leases: Vec<Lease>,
    task: JoinHandle<()>,
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One task for each NIC that has a lease.
#[derive(Default)]
pub(super) struct Responders(BTreeMap<Id, Responder>);

impl Responders {
    pub fn serve(&mut self, nic: Id, tap_index: u32, leases: Vec<Lease>) -> io::Result<()> {
        if self
            .0
            .get(&nic)
            .is_some_and(|old| old.tap_index == tap_index && old.leases == leases && !old.task.is_finished())
        {
            return Ok(());
        }
        let socket = readable(dhcp_socket(tap_index)?)?;
        let task = tokio::spawn(respond(socket, leases.clone()));
        self.0.insert(nic, Responder { tap_index, leases, task });
        Ok(())
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.0.retain(|nic, _| keep(*nic));
    }
}

async fn respond(socket: AsyncFd<OwnedFd>, leases: Vec<Lease>) {
    let mut frame = [0; 1600];
    let advertised = leases.iter().find(|lease| lease.address.is_ipv6());
    let mut clock = tokio::time::interval(ADVERTISE_EVERY);
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let read = |socket: &OwnedFd| Ok(recv(socket.as_raw_fd(), &mut frame, MsgFlags::empty())?);
        let answers = tokio::select! {
            // An error says that the tap went down. The socket works again when it is up.
            length = socket.async_io(Interest::READABLE, read) => {
                let request = &frame[..length.unwrap_or_default()];
                leases.iter().flat_map(|lease| lease.answers(request)).collect()
            }
            _ = clock.tick(), if advertised.is_some() => advertised.map(advertisement::frames).unwrap_or_default(),
        };
        for answer in answers {
            if let Err(error) = send(socket.as_raw_fd(), &answer, MsgFlags::empty()) {
                tracing::debug!("cannot answer a guest: {error}");
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}
