//! The limits that keep one peer from using up what all need: connections, and tries at joining.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hostler_api::tls::Fingerprint;

pub const FAILED_JOINS: u32 = 20;
pub const JOIN_WINDOW: Duration = Duration::from_secs(60);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection counts against its address until it has shown a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Address(IpAddr),
    Key(Fingerprint),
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
            if self.warned.is_none_or(|at| at.elapsed() > JOIN_WINDOW) {
                self.warned = Some(Instant::now());
                tracing::warn!(?source, "refusing connections, at a limit of `max_connections`");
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

/// For each address: when its window began, and how many tokens it has got wrong since.
#[derive(Default)]
pub struct FailedJoins(Mutex<HashMap<IpAddr, (Instant, u32)>>);

impl FailedJoins {
    pub fn is_barred(&self, address: IpAddr, now: Instant) -> bool {
        lock(&self.0)
            .get(&address)
            .is_some_and(|(began, count)| now - *began < JOIN_WINDOW && *count >= FAILED_JOINS)
    }

    pub fn note(&self, address: IpAddr, now: Instant) {
        let mut failures = lock(&self.0);
        failures.retain(|_, (began, _)| now - *began < JOIN_WINDOW);
        failures.entry(address).or_insert((now, 0)).1 += 1;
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

    #[test]
    fn an_address_is_barred_alone_and_for_a_while() {
        let joins = FailedJoins::default();
        let now = Instant::now();
        let address = IpAddr::from([10, 0, 0, 1]);
        (0..FAILED_JOINS).for_each(|_| joins.note(address, now));
        assert!(joins.is_barred(address, now));
        assert!(!joins.is_barred([10, 0, 0, 2].into(), now));
        assert!(!joins.is_barred(address, now + JOIN_WINDOW));
    }
}
