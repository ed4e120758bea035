//! One-time links, and the sessions that they are traded for. Both are in memory only, and are kept as hashes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hostler_api::tls::Fingerprint;
use tokio::sync::watch;

pub const LINK_LIFETIME: Duration = Duration::from_secs(10 * 60);
pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);

/// A browser sends a cookie to every port of a host, so another user's server on loopback could be given it. The
/// proof is kept where only the console's own origin can read it. A call needs both.
pub struct Secrets {
    pub cookie: String,
    pub proof: String,
}

impl Secrets {
    fn hash(&self) -> (Fingerprint, Fingerprint) {
        (Fingerprint::of(self.cookie.as_bytes()), Fingerprint::of(self.proof.as_bytes()))
    }
}

pub struct Session {
    hash: (Fingerprint, Fingerprint),
    expires_at: Instant,
    is_ended: watch::Sender<bool>,
}

impl Session {
    pub fn end(&self) {
        self.is_ended.send_replace(true);
    }

    fn holds_at(&self, now: Instant) -> bool {
        now < self.expires_at && !*self.is_ended.borrow()
    }

    /// Returns once it has expired, or its user has signed out.
    pub async fn until_over(&self) {
        let mut is_ended = self.is_ended.subscribe();
        drop(tokio::time::timeout_at(self.expires_at.into(), is_ended.wait_for(|is_ended| *is_ended)).await);
    }
}

#[derive(Default)]
pub struct Sessions {
    /// Each with the time at which it expires.
    links: Mutex<Vec<(Fingerprint, Instant)>>,
    open: Mutex<Vec<Arc<Session>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Sessions {
    pub fn issue_link(&self, now: Instant) -> String {
        let (link, mut links) = (secret(), lock(&self.links));
        links.retain(|(_, expires_at)| now < *expires_at);
        links.push((Fingerprint::of(link.as_bytes()), now + LINK_LIFETIME));
        link
    }

    /// `None` for a link that is wrong, has been used or has expired.
    pub fn redeem(&self, link: &str, now: Instant) -> Option<Secrets> {
        let (hash, mut links) = (Fingerprint::of(link.as_bytes()), lock(&self.links));
        let index = links.iter().position(|(own, expires_at)| *own == hash && now < *expires_at)?;
        links.swap_remove(index);
        let (secrets, mut open) = (Secrets { cookie: secret(), proof: secret() }, lock(&self.open));
        open.retain(|session| session.holds_at(now));
        let expires_at = now + SESSION_LIFETIME;
        open.push(Arc::new(Session {
            hash: secrets.hash(),
            expires_at,
            is_ended: watch::Sender::new(false),
        }));
        Some(secrets)
    }

    pub fn find(&self, secrets: &Secrets, now: Instant) -> Option<Arc<Session>> {
        let hash = secrets.hash();
        lock(&self.open).iter().find(|session| session.hash == hash && session.holds_at(now)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_and_its_session_each_expire() {
        let (sessions, now) = (Sessions::default(), Instant::now());
        let [late, timely] = [(); 2].map(|()| sessions.issue_link(now));
        assert!(sessions.redeem(&late, now + LINK_LIFETIME).is_none());
        let secrets = sessions.redeem(&timely, now).unwrap();
        let holds_after = |time| sessions.find(&secrets, now + time).is_some();
        assert_eq!([SESSION_LIFETIME / 2, SESSION_LIFETIME].map(holds_after), [true, false]);
    }
}
