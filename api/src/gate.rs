//! The limit that keeps one peer from using up a server's connections.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::lock;
use crate::tls::Fingerprint;

const WARN_EVERY: Duration = Duration::from_secs(60);

/// A connection counts against its address until it has shown a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Address(IpAddr),
    Key(Fingerprint),
}

/// One host can use any address of its IPv6 subnet.
pub fn host_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(own) => Ipv6Addr::from_bits(own.to_bits() >> 64 << 64).into(),
    }
}

#[derive(Default)]
struct Open {
    all: u32,
    by_source: HashMap<Source, u32>,
    strangers: u32,
    warned: Option<Instant>,
}

pub struct Gate {
    most: u32,
    open: Mutex<Open>,
}

pub struct Pass(Arc<Gate>, Source);

impl Open {
    /// Connections without a certificate get half of the limit between them, however many addresses they come from.
    fn enter(&mut self, source: Source, most: u32) -> bool {
        let is_stranger = matches!(source, Source::Address(_));
        let own = self.by_source.get(&source).copied().unwrap_or(0);
        if self.all >= most || own >= most.div_ceil(4) || (is_stranger && self.strangers >= most.div_ceil(2))
        {
            if self.warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                self.warned = Some(Instant::now());
                tracing::warn!(?source, "refusing connections, at a limit on their number");
            }
            return false;
        }
        self.all += 1;
        self.strangers += u32::from(is_stranger);
        self.by_source.insert(source, own + 1);
        true
    }

    fn leave(&mut self, source: Source) {
        self.all -= 1;
        self.strangers -= u32::from(matches!(source, Source::Address(_)));
        if let Some(own) = self.by_source.remove(&source).filter(|own| *own > 1) {
            self.by_source.insert(source, own - 1);
        }
    }
}

impl Gate {
    pub fn new(most: NonZeroU32) -> Self {
        Self { most: most.get(), open: Mutex::default() }
    }

    pub fn admit(self: &Arc<Self>, source: Source) -> Option<Pass> {
        let has_room = lock(&self.open).enter(source, self.most);
        has_room.then(|| Pass(self.clone(), source))
    }
}

impl Pass {
    /// Returns whether that source has room for it.
    pub fn hand_to(&mut self, source: Source) -> bool {
        let mut open = lock(&self.0.open);
        open.leave(self.1);
        let has_room = open.enter(source, self.0.most);
        if has_room {
            self.1 = source;
        } else {
            open.enter(self.1, u32::MAX);
        }
        has_room
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        lock(&self.0.open).leave(self.1);
    }
}

/// A connection counts for as long as it is open, also once it has left HTTP.
pub struct Admitted<S>(pub S, pub Pass);

impl<S: AsyncRead + Unpin> AsyncRead for Admitted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Admitted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_and_any_one_peer_leave_room_for_the_others() {
        let gate = Arc::new(Gate::new(16.try_into().unwrap()));
        let flood = |source| std::iter::from_fn(|| gate.admit(source)).collect::<Vec<_>>();
        let [mut first, second, third] =
            [1, 2, 3].map(|host| flood(Source::Address([10, 0, 0, host].into())));
        let key = Source::Key(Fingerprint::of(b"a"));
        let known = flood(key);
        assert_eq!([first.len(), second.len(), third.len(), known.len()], [4, 4, 0, 4]);
        assert!(!first[0].hand_to(key));
        assert!(first[0].hand_to(Source::Key(Fingerprint::of(b"b"))));
        drop((first, second, known));
        assert!(lock(&gate.open).all == 0);
        assert!(lock(&gate.open).by_source.is_empty());
    }
}
