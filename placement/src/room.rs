//! How each node ranks by its free room, for the size of work that was last placed alone.
//!
//! The fleet keeps it current node by node. So a run of requests for one size computes no node's rank twice.

use hostler_model::node::Capacity;
use hostler_model::placement::Strategy;

use crate::fleet::Slot;
use crate::scale::Scale;

pub(crate) struct RoomRanks {
    needs: Capacity,
    strategy: Strategy,
    /// For each slot, one more than its [`Scale::rank`], or zero if it lacks the room.
    pub ranks: Vec<u32>,
}

impl RoomRanks {
    pub fn new(needs: Capacity, strategy: Strategy, scales: &[Scale], free: &[Capacity]) -> Self {
        let mut new = Self { needs, strategy, ranks: vec![0; free.len()] };
        for (slot, (scale, free)) in scales.iter().zip(free).enumerate() {
            new.update(slot, scale, *free);
        }
        new
    }

    pub fn is_for(&self, needs: Capacity, strategy: Strategy) -> bool {
        (self.needs, self.strategy) == (needs, strategy)
    }

    #[inline]
    pub fn update(&mut self, slot: Slot, scale: &Scale, free: Capacity) {
        let has_room = free.holds(self.needs);
        self.ranks[slot] = if has_room { scale.rank(free, self.needs, self.strategy) as u32 + 1 } else { 0 };
    }
}
