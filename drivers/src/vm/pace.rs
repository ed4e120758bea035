//! Notices when a migration has stopped gaining on its guest. QEMU slows the guest's CPUs by itself; this is for
//! when that is not enough.
//!
//! QEMU copies memory in passes. What it says is left falls during a pass and jumps at the next, so that figure shows
//! no trend. What one whole pass had to copy does.

use std::time::Duration;

/// The pause that the guest is allowed starts at QEMU's own.
const FIRST_PAUSE_MS: u64 = 300;
const LONGEST_PAUSE_MS: u64 = 9_600;
/// Passes are compared in windows of at least so many, and so long. QEMU slows a guest further every second pass.
const WINDOW: (u64, Duration) = (2, Duration::from_secs(5));
/// A window gains if its passes are smaller than the best window's by this many percent.
const GAIN_PERCENT: u64 = 10;
const DISK_STALL: Duration = Duration::from_secs(10);

/// The progress of a copy, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Copied {
    pub done: u64,
    pub left: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Advice {
    /// [`Pace::pause_ms`] has changed.
    Pause,
    /// The disks will never be in step unless the guest's writes wait for them.
    StartOver,
}

/// The beginning of a pass over the memory.
#[derive(Clone, Copy)]
struct PassStart {
    number: u64,
    done: u64,
    at: Duration,
}

pub(super) struct Pace {
    pub pause_ms: u64,
    may_start_over: bool,
    /// The least that has been left of the disks, and when.
    least_of_disks: Option<(Copied, Duration)>,
    last_pass: u64,
    window: Option<PassStart>,
    /// The bytes of an average pass, in the best window so far.
    smallest_pass: u64,
}

impl Pace {
    pub fn new(may_start_over: bool) -> Self {
        Self {
            pause_ms: FIRST_PAUSE_MS,
            may_start_over,
            least_of_disks: None,
            last_pass: 0,
            window: None,
            smallest_pass: u64::MAX,
        }
    }

    /// The disks are copied first, so until any memory is, `all` is theirs. `pass` counts from 1.
    pub fn advise(&mut self, all: Copied, memory_done: u64, pass: u64, at: Duration) -> Option<Advice> {
        if memory_done > 0 {
            self.advise_on_memory(PassStart { number: pass, done: memory_done, at })
        } else {
            self.advise_on_disks(all, at)
        }
    }

    fn advise_on_memory(&mut self, now: PassStart) -> Option<Advice> {
        // The first pass copies everything, and says nothing of how fast the guest writes.
        if std::mem::replace(&mut self.last_pass, now.number) == now.number || now.number < 2 {
            return None;
        }
        let start = *self.window.get_or_insert(now);
        let passes = now.number.saturating_sub(start.number);
        if passes < WINDOW.0 || now.at - start.at < WINDOW.1 {
            return None;
        }
        self.window = Some(now);
        let average = now.done.saturating_sub(start.done) / passes;
        let has_gained = average <= self.smallest_pass / 100 * (100 - GAIN_PERCENT);
        let pause_ms = if has_gained {
            FIRST_PAUSE_MS.max(self.pause_ms / 2)
        } else {
            LONGEST_PAUSE_MS.min(self.pause_ms * 2)
        };
        if has_gained {
            self.smallest_pass = average;
        }
        (std::mem::replace(&mut self.pause_ms, pause_ms) != pause_ms).then_some(Advice::Pause)
    }

    fn advise_on_disks(&mut self, now: Copied, at: Duration) -> Option<Advice> {
        if now.done == 0 {
            return None;
        }
        let (least, since) = self.least_of_disks.get_or_insert((now, at));
        if now.left < least.left {
            *least = now;
            *since = at;
        }
        // A copy that does not move at all is slow or broken, and not outrun.
        let is_outrun = at - *since >= DISK_STALL && now.done > least.done && now.left > 0;
        (self.may_start_over && is_outrun).then_some(Advice::StartOver)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The pause that is allowed after passes of these sizes in MiB, on a link that carries 10 MiB each second.
    fn pause_after(passes: impl IntoIterator<Item = u64>) -> u64 {
        let mut pace = Pace::new(true);
        let mut done = 0;
        for (pass, size) in (1..).zip(passes) {
            for left in (0..size).rev() {
                done += 1;
                let all = Copied { done: done * MIB, left: left * MIB };
                pace.advise(all, all.done, pass, Duration::from_millis(done * 100));
            }
        }
        pace.pause_ms
    }

    #[test]
    fn the_pause_stays_short_while_whole_passes_gain() {
        assert_eq!(pause_after([768, 307, 122, 49, 20, 8, 3]), FIRST_PAUSE_MS);
        assert_eq!(pause_after([768, 600, 540, 480, 430, 390, 350, 310]), FIRST_PAUSE_MS);
    }

    #[test]
    fn the_pause_grows_to_its_limit_once_passes_stop_gaining() {
        assert_eq!(pause_after([768, 60, 60, 60, 60, 60]), 600);
        assert_eq!(pause_after([60; 30]), LONGEST_PAUSE_MS);
    }

    #[test]
    fn only_a_copy_of_disks_that_moves_and_gains_nothing_starts_over() {
        let starts_over_at = |copied: fn(u64) -> Copied| {
            let mut pace = Pace::new(true);
            (1..=11).find(|second| pace.advise(copied(*second), 0, 0, Duration::from_secs(*second)).is_some())
        };
        assert_eq!(starts_over_at(|second| Copied { done: second, left: 50 + second }), Some(11));
        assert_eq!(starts_over_at(|second| Copied { done: second, left: 50 - second }), None);
        assert_eq!(starts_over_at(|second| Copied { done: 1, left: 50 + second }), None);
    }
}
