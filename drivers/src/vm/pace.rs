//! Notices when a migration has stopped gaining on its guest. QEMU slows the guest's CPUs by itself; this is for
//! when that is not enough.

use std::time::Duration;

/// The pause that the guest is allowed starts at QEMU's own.
const FIRST_PAUSE_MS: u64 = 300;
const LONGEST_PAUSE_MS: u64 = 9_600;
const MEMORY_STALL: Duration = Duration::from_secs(5);
const DISK_STALL: Duration = Duration::from_secs(10);

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Copied {
    pub done: u64,
    pub left: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Advice {
    /// [`Pace::pause_ms`] has doubled.
    Lengthen,
    /// The disks will never be in step unless the guest's writes wait for them.
    StartOver,
}

pub(super) struct Pace {
    pub pause_ms: u64,
    may_start_over: bool,
    /// The least that has been left of the disks, and then of the memory, and when.
    best: [Option<(Copied, Duration)>; 2],
}

impl Pace {
    pub fn new(may_start_over: bool) -> Self {
        Self { pause_ms: FIRST_PAUSE_MS, may_start_over, best: [None; 2] }
    }

    /// The disks are copied first, so until any memory is, `all` is theirs.
    pub fn advise(&mut self, all: Copied, memory: Copied, at: Duration) -> Option<Advice> {
        let is_memory = memory.done > 0;
        let now = if is_memory { memory } else { Some(all).filter(|disks| disks.done > 0)? };
        let (best, since) = self.best[usize::from(is_memory)].get_or_insert((now, at));
        if now.left < best.left {
            (*best, *since) = (now, at);
        }
        // A copy that does not move at all is slow or broken, and not outrun.
        let has_stalled = |limit| at - *since >= limit && now.done > best.done;
        if is_memory && has_stalled(MEMORY_STALL) && self.pause_ms < LONGEST_PAUSE_MS {
            (self.pause_ms, *since) = (self.pause_ms * 2, at);
            return Some(Advice::Lengthen);
        }
        (!is_memory && self.may_start_over && has_stalled(DISK_STALL) && now.left > 0)
            .then_some(Advice::StartOver)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which there is advice, when `copied` gives each second's figures.
    fn advised(is_memory: bool, copied: fn(u64) -> (u64, u64)) -> Vec<(u64, Advice)> {
        let mut pace = Pace::new(true);
        let advise = |second| {
            let (done, left) = copied(second);
            let memory = if is_memory { Copied { done, left } } else { Copied { done: 0, left: 0 } };
            Some((second, pace.advise(Copied { done, left }, memory, Duration::from_secs(second))?))
        };
        (1..=11).filter_map(advise).collect()
    }

    #[test]
    fn only_a_copy_that_moves_and_gains_nothing_gets_advice() {
        assert_eq!(advised(true, |second| (second, 50)), [(6, Advice::Lengthen), (11, Advice::Lengthen)]);
        assert_eq!(advised(false, |second| (second, 50 + second)), [(11, Advice::StartOver)]);
        for is_memory in [true, false] {
            assert_eq!(advised(is_memory, |second| (second, 50 - second)), []);
            assert_eq!(advised(is_memory, |second| (1, 50 + second)), []);
        }
    }
}
