//! Gives each work the best node there is at its turn, and never goes back. Most requests need no more.

use hostler_model::placement::Strategy;

use crate::board::{Board, Move};
use crate::filter;
use crate::fleet::Slot;
use crate::score::Scorer;

const CHUNK: usize = 64;
/// How often [`squeeze`] starts over.
const SQUEEZES: usize = 8;

/// The scores of one class, with the highest of each chunk, so that a run of equal works costs one pass.
struct Ranking {
    scorer: Scorer,
    scores: Vec<u64>,
    tops: Vec<u64>,
}

fn top(scores: &[u64]) -> u64 {
    scores.iter().copied().max().unwrap_or(0)
}

impl Ranking {
    fn new(board: &Board<'_>, class: usize, strategy: Strategy) -> Self {
        let scorer = Scorer::new(board, class, strategy);
        let mut scores = vec![0; board.fleet.len()];
        scorer.score_all(board, &mut scores);
        Self { scorer, tops: scores.chunks(CHUNK).map(top).collect(), scores }
    }

    fn best(&self) -> Option<Slot> {
        let best = Some(top(&self.tops)).filter(|best| *best > 0)?;
        let start = self.tops.iter().position(|top| *top == best)? * CHUNK;
        Some(start + self.scores[start..].iter().position(|score| *score == best)?)
    }

    fn set(&mut self, slot: Slot, score: u64) {
        self.scores[slot] = score;
        self.tops[slot / CHUNK] = self.scores.chunks(CHUNK).nth(slot / CHUNK).map_or(0, top);
    }
}

/// The node that a [`Ranking`] would choose for a request's only work, if free room alone decides that. It is
/// quicker, since the fleet keeps those ranks.
fn best_by_room(board: &Board<'_>, strategy: Strategy) -> Option<Slot> {
    if board.works.len() != 1 || !Scorer::new(board, 0, strategy).is_indifferent() {
        return None;
    }
    let class = &board.classes[0];
    let room = board.fleet.room_for(class.demand.needs, strategy);
    let (mut best, mut best_rank) = (None, 0);
    for slot in class.shortlist.ones() {
        if room.ranks[slot] > best_rank
            && board.allows(Move { class: 0, slot }, false)
            && filter::rejection(class.demand, &board.fleet.nodes[slot]).is_none()
        {
            (best, best_rank) = (Some(slot), room.ranks[slot]);
        }
    }
    best
}

/// Stops at a dead end, with the class that met it.
pub(crate) fn fill(board: &mut Board<'_>, strategy: Strategy) -> Result<(), usize> {
    if let Some(slot) = best_by_room(board, strategy) {
        board.reserve(Move { class: 0, slot });
    }
    let mut current: Option<Ranking> = None;
    while let Some(class) = board.next() {
        let kept = current.take().filter(|ranking| ranking.scorer.class == class);
        let mut ranking = kept.unwrap_or_else(|| Ranking::new(board, class, strategy));
        let slot = loop {
            let slot = ranking.best().ok_or(class)?;
            if filter::rejection(board.classes[class].demand, &board.fleet.nodes[slot]).is_none() {
                break slot;
            }
            board.classes[class].shortlist.remove(slot);
            ranking.set(slot, 0);
        };
        board.reserve(Move { class, slot });

        // The ranking holds for as long as a move changes no other node's score.
        let ties = &board.classes[class].ties;
        if (!board.is_cautious || ties.marks.is_empty())
            && ties.affinities.is_empty()
            && ties.preferences.is_empty()
            && ties.bounds.is_empty()
            && ties.exclusions.iter().all(|exclusion| board.tallies[exclusion.tally].is_local(slot))
        {
            ranking.set(slot, ranking.scorer.of(board, slot));
            current = Some(ranking);
        }
    }
    board.stranded_leader().map_or(Ok(()), Err)
}

/// The last resort for a request that is too large to search: tries once more, and then packs tightly. Each try
/// puts first what did not fit in the last.
pub(crate) fn squeeze(board: &mut Board<'_>, strategy: Strategy) -> bool {
    for strategy in std::iter::once(strategy).chain([Strategy::Pack; SQUEEZES]) {
        let Err(stuck) = fill(board, strategy) else { return true };
        board.clear();
        board.order.sort_by_key(|class| *class != stuck);
    }
    false
}
