//! How full a node would be, as a number that a score can hold.

use hostler_model::node::Capacity;
use hostler_model::placement::Strategy;

/// The bits of a score that say how full the node would be.
pub(crate) const USE_BITS: u32 = 31;

/// Turns amounts into shares of one node, without a division.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    total: [u64; 3],
    reciprocal: [u64; 3],
}

fn amounts(capacity: Capacity) -> [u64; 3] {
    [capacity.cpus, capacity.memory.0, capacity.disk.0]
}

impl Scale {
    pub fn new(capacity: Capacity) -> Self {
        let total = amounts(capacity);
        Self { total, reciprocal: total.map(|total| u64::MAX / total.max(1)) }
    }

    /// The last [`USE_BITS`] of a score. `free` holds `needs`.
    #[inline]
    pub fn rank(&self, free: Capacity, needs: Capacity, strategy: Strategy) -> u64 {
        match strategy {
            Strategy::Spread => (1 << USE_BITS) - 1 - self.in_use(free, needs),
            Strategy::Pack => self.in_use(free, needs),
        }
    }

    /// The shares of CPUs and memory that would be in use or, for a volume, of the disk. `free` holds `needs`.
    #[inline]
    fn in_use(&self, free: Capacity, needs: Capacity) -> u64 {
        let (free, needs) = (amounts(free), amounts(needs));
        let share = |of: usize| {
            self.total[of].saturating_sub(free[of] - needs[of]).wrapping_mul(self.reciprocal[of])
                >> (65 - USE_BITS)
        };
        if needs[0] == 0 { share(2) } else { share(0) + share(1) }
    }
}
