//! Limits on guessing a token or a password.

use std::hash::Hash;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hostler_api::lock;

pub const WINDOW: Duration = Duration::from_secs(60);

/// For each key: when its window began, and how many tries it has had since.
pub struct Tries<Key> {
    most: u32,
    counts: Mutex<HashMap<Key, (Instant, u32)>>,
}

impl<Key: Eq + Hash> Tries<Key> {
    pub fn at_most(most: u32) -> Self {
        Self { most, counts: Mutex::default() }
    }

    pub fn is_barred(&self, key: &Key, now: Instant) -> bool {
        lock(&self.counts).get(key).is_some_and(|(began, count)| now - *began < WINDOW && *count >= self.most)
    }

    /// Counts a try, unless the key is barred. Returns whether it has.
    pub fn take(&self, key: Key, now: Instant) -> bool {
        let mut counts = lock(&self.counts);
        counts.retain(|_, (began, _)| now - *began < WINDOW);
        let (_, count) = counts.entry(key).or_insert((now, 0));
        let has_room = *count < self.most;
        *count += u32::from(has_room);
        has_room
    }

    /// Takes back a try that has turned out to be no guess.
    pub fn give_back(&self, key: &Key) {
        if let Some((_, count)) = lock(&self.counts).get_mut(key) {
            *count = count.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_barred_alone_and_for_a_while() {
        let (tries, now) = (Tries::at_most(2), Instant::now());
        assert_eq!(["a", "a", "a", "b"].map(|key| tries.take(key, now)), [true, true, false, true]);
        assert_eq!([now, now + WINDOW].map(|time| tries.is_barred(&"a", time)), [true, false]);
        tries.give_back(&"a");
        assert!(!tries.is_barred(&"a", now));
    }
}
