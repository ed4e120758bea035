//! Ranks the nodes for one class. Whole numbers only, so that ties break the same way everywhere.
//!
//! A score is one number, in which each of these outweighs all that follow:
//!
//! 1. The VMs that it has to be near are there already and, on a cautious board, those that need it can follow.
//! 2. The fewest `PreferNoSchedule` taints that it does not tolerate. For file volumes, a nearly full disk counts as one.
//! 3. The sum of the weights of its preferences, and of other VMs' preferences about it, less the cost of a full domain.
//! 4. The least of the node in use afterwards or, to pack, the most.
//!
//! Of equal scores, the first name wins.

use hostler_model::node::Capacity;
use hostler_model::placement::Strategy;
use hostler_model::value::Effect;

use crate::board::{Board, Move};
use crate::fleet::Slot;
use crate::scale::USE_BITS;
use crate::ties::Exclusion;

const WEIGHT_BITS: u32 = 23;
const TAINT_BITS: u32 = 7;

pub(crate) struct Scorer {
    pub class: usize,
    strategy: Strategy,
    /// For each slot, the parts of its score that outweigh free room. It is empty if those are the same for all nodes.
    upper: Vec<u64>,
}

impl Scorer {
    pub fn new(board: &Board<'_>, number: usize, strategy: Strategy) -> Self {
        let (fleet, class) = (board.fleet, &board.classes[number]);
        let taints = fleet
            .taints
            .iter()
            .filter(|(taint, _)| taint.effect == Effect::PreferNoSchedule && !class.demand.tolerates(taint));
        let nearly_full = fleet.nearly_full.iter().filter(|_| class.demand.needs.disk.0 > 0);
        let tainted: Vec<_> = taints.flat_map(|(_, slots)| slots).chain(nearly_full).collect();
        let node_preferences: Vec<_> =
            class.demand.affinities().flat_map(|affinity| &affinity.node.preferred).collect();
        let (preferences, affinities) = (&class.ties.preferences, &class.ties.affinities);
        let inviting = board.inviting(number);
        let spreads = class.ties.bounds.iter().map(|bound| &board.spreads[bound.spread]);
        let preferred_spreads: Vec<_> = spreads.filter(|spread| !spread.constraint.is_required()).collect();
        if inviting.is_none()
            && preferred_spreads.is_empty()
            && tainted.is_empty()
            && node_preferences.is_empty()
            && preferences.is_empty()
            && affinities.is_empty()
        {
            return Self { class: number, strategy, upper: Vec::new() };
        }

        let mut taints = vec![0u64; fleet.len()];
        let mut weights = vec![0i64; fleet.len()];
        for slot in tainted {
            taints[*slot] += 1;
        }
        for preferred in node_preferences {
            fleet
                .matching(&preferred.preference)
                .ones()
                .for_each(|slot| weights[slot] += i64::from(preferred.weight));
        }
        for (tally, weight) in preferences {
            board.tallies[*tally]
                .counts()
                .for_each(|(slot, count)| weights[slot] += i64::from(*weight) * i64::from(count));
        }
        for spread in preferred_spreads {
            weights.iter_mut().enumerate().for_each(|(slot, weight)| *weight -= spread.cost(slot));
        }
        let upper = (0..fleet.len()).map(|slot| {
            let has_company = affinities.iter().all(|affinity| board.unmet(affinity, slot).is_none());
            let untainted = ((1u64 << TAINT_BITS) - 1).saturating_sub(taints[slot]);
            let weight =
                (weights[slot] + (1 << (WEIGHT_BITS - 1))).clamp(0, (1 << WEIGHT_BITS) - 1).cast_unsigned();
            let invites = inviting.as_ref().is_some_and(|inviting| inviting.contains(slot));
            let company = u64::from(has_company) << 1 | u64::from(invites);
            ((company << TAINT_BITS | untainted) << WEIGHT_BITS | weight) << USE_BITS
        });
        Self { class: number, strategy, upper: upper.collect() }
    }

    /// Whether the nodes differ only in their free room.
    pub fn is_indifferent(&self) -> bool {
        self.upper.is_empty()
    }

    /// How well a node suits the class, whatever room it has.
    pub fn suitability(&self, slot: Slot) -> u64 {
        self.upper.get(slot).copied().unwrap_or(0)
    }

    /// Zero for a node that lacks the room or has the wrong neighbours, and for no other.
    pub fn of(&self, board: &Board<'_>, slot: Slot) -> u64 {
        let is_allowed = board.allows(Move { class: self.class, slot }, false);
        if is_allowed { self.of_allowed(board, slot, board.classes[self.class].demand.needs) } else { 0 }
    }

    /// [`Self::of`] for the whole shortlist. This is placement's inner loop.
    pub fn score_all(&self, board: &Board<'_>, scores: &mut [u64]) {
        let class = &board.classes[self.class];
        let needs = class.demand.needs;
        let is_unbarred =
            |exclusion: &Exclusion| !exclusion.is_inner && board.tallies[exclusion.tally].is_empty();
        if !class.demand.devices.is_empty()
            || !class.ties.affinities.is_empty()
            || !class.ties.bounds.is_empty()
            || !class.ties.exclusions.iter().all(is_unbarred)
        {
            return class.shortlist.ones().for_each(|slot| scores[slot] = self.of(board, slot));
        }
        for slot in class.shortlist.ones().filter(|slot| board.free[*slot].holds(needs)) {
            scores[slot] = self.of_allowed(board, slot, needs);
        }
    }

    #[inline]
    fn of_allowed(&self, board: &Board<'_>, slot: Slot, needs: Capacity) -> u64 {
        1 << 63
            | self.suitability(slot)
            | board.fleet.scales[slot].rank(board.free[slot], needs, self.strategy)
    }
}
