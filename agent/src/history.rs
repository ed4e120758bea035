//! What each guest has used in the last hour, for the charts of the web console. It is in memory only.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hostler_api::wire::{Rates, UsageSample};

const KEPT: Duration = Duration::from_secs(60 * 60);

/// When it was measured, the resident memory, and the rates.
type Sample = (Instant, u64, Rates);

/// A VM is known by its folder, which no later VM with its id has.
#[derive(Default)]
pub struct History(Mutex<BTreeMap<PathBuf, VecDeque<Sample>>>);

impl History {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<PathBuf, VecDeque<Sample>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds one measurement of every guest that runs, and forgets what has become too old.
    pub fn add<'a>(&self, at: Instant, measured: impl Iterator<Item = (&'a Path, u64, Rates)>) {
        let mut all = self.lock();
        all.retain(|_, samples| {
            samples.retain(|(taken, ..)| at - *taken < KEPT);
            !samples.is_empty()
        });
        for (vm, resident, rates) in measured {
            all.entry(vm.to_owned()).or_default().push_back((at, resident, rates));
        }
    }

    /// Oldest first.
    pub fn of(&self, vm: &Path, now: Instant) -> Vec<UsageSample> {
        let aged = |&(at, memory_used_bytes, per_second): &Sample| UsageSample {
            seconds_ago: (now - at).as_secs(),
            memory_used_bytes,
            per_second,
        };
        self.lock().get(vm).into_iter().flatten().map(aged).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_one_hour_and_forgets_a_guest_that_has_left() {
        let (history, start) = (History::default(), Instant::now());
        let minute = |number: u64| start + Duration::from_secs(60 * number);
        for number in 0..=90 {
            let guests = ["stays", "leaves"].into_iter().take(if number < 20 { 2 } else { 1 });
            history.add(minute(number), guests.map(|vm| (Path::new(vm), number, Rates::default())));
        }
        let samples = history.of(Path::new("stays"), minute(90));
        assert_eq!((samples.len(), samples[0].seconds_ago, samples[0].memory_used_bytes), (60, 59 * 60, 31));
        assert_eq!(history.lock().len(), 1);
    }
}
