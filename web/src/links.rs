//! The one-time links of a personal console, and the sessions that they are traded for. Both are in memory only, as hashes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hostler_api::lock;
use hostler_api::tls::Fingerprint;
use hostler_api::wire::IssuedSession;
use hostler_model::value::Secret;
use tokio::sync::watch;

pub const LINK_LIFETIME: Duration = Duration::from_secs(10 * 60);
const SESSION_LIFETIME: Duration = Duration::from_secs(IssuedSession::SECONDS);

pub struct LinkSession {
    hash: Fingerprint,
    expires_at: Instant,
    is_ended: watch::Sender<bool>,
}

impl LinkSession {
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

/// Clones share their links and their sessions.
#[derive(Clone, Default)]
pub struct Links {
    /// Each with the time at which it expires.
    unused: Arc<Mutex<Vec<(Fingerprint, Instant)>>>,
    sessions: Arc<Mutex<Vec<Arc<LinkSession>>>>,
}

fn secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Links {
    pub fn issue(&self, now: Instant) -> String {
        let (link, mut unused) = (secret(), lock(&self.unused));
        unused.retain(|(_, expires_at)| now < *expires_at);
        unused.push((Fingerprint::of(link.as_bytes()), now + LINK_LIFETIME));
        link
    }

    /// Returns a new session's token, unless the link is wrong, has been used or has expired.
    pub fn redeem(&self, link: &str, now: Instant) -> Option<Secret> {
        let (hash, mut unused) = (Fingerprint::of(link.as_bytes()), lock(&self.unused));
        let index = unused.iter().position(|(own, expires_at)| *own == hash && now < *expires_at)?;
        unused.swap_remove(index);
        let (token, mut sessions) = (secret(), lock(&self.sessions));
        sessions.retain(|session| session.holds_at(now));
        let (hash, expires_at) = (Fingerprint::of(token.as_bytes()), now + SESSION_LIFETIME);
        sessions.push(Arc::new(LinkSession { hash, expires_at, is_ended: watch::Sender::new(false) }));
        Some(Secret::new(token))
    }

    pub fn find(&self, token: &Secret, now: Instant) -> Option<Arc<LinkSession>> {
        let hash = Fingerprint::of(token.expose().as_bytes());
        lock(&self.sessions).iter().find(|session| session.hash == hash && session.holds_at(now)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_and_its_session_each_expire() {
        let (links, now) = (Links::default(), Instant::now());
        let [late, timely] = [(); 2].map(|()| links.issue(now));
        assert!(links.redeem(&late, now + LINK_LIFETIME).is_none());
        let token = links.redeem(&timely, now).unwrap();
        let holds_after = |time| links.find(&token, now + time).is_some();
        assert_eq!([SESSION_LIFETIME / 2, SESSION_LIFETIME].map(holds_after), [true, false]);
    }
}
