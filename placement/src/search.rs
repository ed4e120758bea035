//! Tries every arrangement of a request, the better nodes first, until one fits or the bound is spent.
//!
//! Three things keep it short, and none of them skips an arrangement that could fit:
//!
//! - A branch ends as soon as what is left cannot fit what is free.
//! - A node that failed for one work is not tried for an equal work below that point.
//! - Nor is a node that cannot be told from one that failed.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use hostler_model::node::Capacity;
use hostler_model::placement::Strategy;
use hostler_model::value::ByteSize;

use crate::board::{Board, Move};
use crate::filter;
use crate::fleet::{Nodes, Slot};
use crate::score::Scorer;
use crate::ties::Ties;

/// How often the search may check a node for a class. It counts checks and not time, so that its answer repeats.
pub(crate) const BOUND: usize = 5_000_000;
/// The checks that a search gets before it has to let other work pass. They take a few milliseconds.
const SLICE: usize = 100_000;
/// Every search gets this many, whatever has been spent before it. Most need far fewer.
const QUICK: usize = 10_000;
/// What a try costs, in checks, when it needs no search.
const LEAST_TRY: usize = 200;
/// A pass over the nodes costs at least this, however few they are.
const LEAST_PASS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Found,
    /// There is no arrangement.
    Exhausted,
    /// The bound is spent.
    Stopped,
    /// This slice's effort is spent, and its bookmark says where to go on.
    Paused,
}

/// A budget of checks that several searches share, so that together they cannot hold the scheduler up.
#[derive(Clone, Debug, Default)]
pub struct Effort {
    left: usize,
    /// Where the last search was paused. The next goes on from there, so it must be of the same works and cluster.
    pub bookmark: Option<Bookmark>,
}

impl Effort {
    /// Enough for one search to run to its bound.
    pub fn whole() -> Self {
        Self { left: BOUND + QUICK, bookmark: None }
    }

    pub fn slice() -> Self {
        Self { left: SLICE, bookmark: None }
    }

    pub fn is_spent(&self) -> bool {
        self.left == 0
    }

    /// Runs searches that get only the checks which every search gets, and takes what they cost from this effort.
    pub fn quickly<T>(&mut self, search: impl FnOnce(&mut Self) -> T) -> T {
        let mut quick = Self { left: QUICK, bookmark: None };
        let result = search(&mut quick);
        self.spend((QUICK - quick.left).max(LEAST_TRY));
        result
    }

    pub(crate) fn spend(&mut self, checks: usize) {
        self.left = self.left.saturating_sub(checks);
    }
}

#[derive(Clone, Debug)]
pub struct Bookmark {
    levels: Vec<Level>,
    moves: Vec<Move>,
    spent: usize,
}

/// The choice of one move.
#[derive(Clone, Debug, Default)]
struct Level {
    /// The moves that are still to be tried. The best comes last.
    untried: Vec<Move>,
    failed: Vec<Move>,
    /// The moves that have failed at this level, and the moves that are equivalent to those.
    banned: Vec<Move>,
}

struct Search<'b, 'a> {
    board: &'b mut Board<'a>,
    strategy: Strategy,
    spent: usize,
    /// For each class, the nodes that it has been banned from.
    banned: Vec<Nodes>,
    /// For each class, whether it matters when it is placed. The first VM of an affinity group needs no neighbour, so
    /// the turn of such a class is part of the search. So is that of a class which a required spread binds or counts.
    is_order_sensitive: Vec<bool>,
}

/// Takes an empty board, and leaves it full or else empty.
pub(crate) fn fill(board: &mut Board<'_>, strategy: Strategy, effort: &mut Effort) -> End {
    let affinities = board.classes.iter().flat_map(|class| &class.ties.affinities);
    let contested: HashSet<_> = affinities
        .filter(|affinity| affinity.may_lead && board.awaits(affinity))
        .flat_map(|affinity| &affinity.tallies)
        .collect();
    let is_sensitive = |ties: &Ties| {
        let mut spreads = ties.bounds.iter().map(|bound| &bound.spread).chain(&ties.spread_marks);
        ties.marks.iter().any(|tally| contested.contains(tally))
            || spreads.any(|spread| board.spreads[*spread].constraint.is_required())
    };
    let is_order_sensitive = board.classes.iter().map(|class| is_sensitive(&class.ties)).collect();
    let banned = vec![board.fleet.set_of([]); board.classes.len()];
    let mut search = Search { board, strategy, spent: 0, banned, is_order_sensitive };
    let spent_before = effort.bookmark.as_ref().map_or(0, |bookmark| bookmark.spent);
    let end = search.narrow().and_then(|()| search.run(effort)).unwrap_or(End::Stopped);
    effort.spend(search.spent.saturating_sub(spent_before));
    if end != End::Found {
        board.clear();
    }
    end
}

/// Each step gives `None` once the bound is spent.
impl Search<'_, '_> {
    fn spend(&mut self, checks: usize) -> Option<()> {
        self.spent += checks;
        (self.spent <= BOUND).then_some(())
    }

    fn spend_a_pass(&mut self) -> Option<()> {
        self.spend(self.board.fleet.len().max(LEAST_PASS))
    }

    /// Removes from each shortlist the nodes that fail a filter.
    fn narrow(&mut self) -> Option<()> {
        for number in 0..self.board.classes.len() {
            self.spend_a_pass()?;
            let (fleet, class) = (self.board.fleet, &mut self.board.classes[number]);
            let passes = |slot: &Slot| {
                fleet.free[*slot].holds(class.demand.needs)
                    && filter::rejection(class.demand, &fleet.nodes[*slot]).is_none()
            };
            class.shortlist = fleet.set_of(class.shortlist.ones().filter(passes));
        }
        self.board.sort();
        Some(())
    }

    /// Makes the bookmark's moves again, and returns its levels.
    fn resume(&mut self, Bookmark { levels, moves, spent }: Bookmark) -> Vec<Level> {
        for made in moves {
            self.board.reserve(made);
        }
        for ban in levels.iter().flat_map(|level| &level.banned) {
            self.banned[ban.class].insert(ban.slot);
        }
        self.spent = spent;
        levels
    }

    fn run(&mut self, effort: &mut Effort) -> Option<End> {
        let mut levels = effort.bookmark.take().map(|bookmark| self.resume(bookmark)).unwrap_or_default();
        let pause_at = self.spent + effort.left.max(QUICK);
        loop {
            if self.spent > pause_at && self.board.next().is_some() {
                effort.bookmark =
                    Some(Bookmark { levels, moves: self.board.moves.clone(), spent: self.spent });
                return Some(End::Paused);
            }
            let untried = match self.board.next() {
                _ if self.board.stranded_leader().is_some() => Vec::new(),
                None => return Some(End::Found),
                Some(_) if self.is_hopeless()? => Vec::new(),
                Some(class) => self.options(class)?,
            };
            levels.push(Level { untried, ..Level::default() });
            while !self.advance(levels.last_mut()?)? {
                for ban in levels.pop()?.banned.iter() {
                    self.banned[ban.class].remove(ban.slot);
                }
                let (Some(level), Some(failed)) = (levels.last_mut(), self.board.release()) else {
                    return Some(End::Exhausted);
                };
                level.failed.push(failed);
                self.ban(level, failed);
            }
        }
    }

    fn ban(&mut self, level: &mut Level, failed: Move) {
        if !self.is_order_sensitive[failed.class] {
            self.banned[failed.class].insert(failed.slot);
            level.banned.push(failed);
        }
    }

    /// Makes the level's next move, if it has one.
    fn advance(&mut self, level: &mut Level) -> Option<bool> {
        while let Some(next) = level.untried.pop() {
            self.spend(level.failed.len())?;
            if !level
                .failed
                .iter()
                .any(|failed| failed.class == next.class && self.are_twins(failed.slot, next.slot))
            {
                self.board.reserve(next);
                return Some(true);
            }
            self.ban(level, next);
        }
        Some(false)
    }

    fn are_twins(&self, a: Slot, b: Slot) -> bool {
        let board = &self.board;
        let may_hold_a_promise = |made: &Move| {
            [a, b].contains(&made.slot) && !board.classes[made.class].ties.affinities.is_empty()
        };
        let mut waiting = board.classes.iter().filter(|class| class.left() > 0);
        board.free[a] == board.free[b]
            && board.devices.are_alike_on(a, b)
            && waiting.all(|class| class.shortlist.contains(a) == class.shortlist.contains(b))
            && board.tallies.iter().all(|tally| tally.is_symmetric_in(a, b))
            && board.spreads.iter().all(|spread| spread.is_symmetric_in(a, b))
            && !board.moves.iter().any(may_hold_a_promise)
    }

    fn options(&mut self, first: usize) -> Option<Vec<Move>> {
        let is_rival = |class: &usize| {
            *class != first
                && self.is_order_sensitive[first]
                && self.is_order_sensitive[*class]
                && self.board.classes[*class].left() > 0
        };
        let rivals: Vec<_> = self.board.order.iter().copied().filter(is_rival).collect();
        let mut options = Vec::new();
        for class in std::iter::once(first).chain(rivals) {
            self.spend_a_pass()?;
            let scorer = Scorer::new(self.board, class, self.strategy);
            let slots = self.board.classes[class].shortlist.difference(&self.banned[class]);
            let mut scored: Vec<_> = slots.map(|slot| (Reverse(scorer.of(self.board, slot)), slot)).collect();
            scored.retain(|(score, _)| score.0 > 0);
            scored.sort_unstable();
            options.extend(scored.into_iter().map(|(_, slot)| Move { class, slot }));
        }
        options.reverse();
        Some(options)
    }

    fn is_hopeless(&mut self) -> Option<bool> {
        // Each class that has works left, with the nodes that could still take one.
        let mut waiting: Vec<(usize, Nodes)> = Vec::new();
        for class in (0..self.board.classes.len()).rev() {
            if self.board.classes[class].left() == 0 {
                continue;
            }
            self.spend_a_pass()?;
            let slots = self.board.classes[class].shortlist.difference(&self.banned[class]);
            let open = self
                .board
                .fleet
                .set_of(slots.filter(|slot| self.board.allows(Move { class, slot: *slot }, true)));
            if !self.has_room(&[class], &open) {
                return Some(true);
            }
            waiting.push((class, open));
        }

        let mut anywhere = self.board.fleet.set_of([]);
        for (_, open) in waiting.iter() {
            anywhere |= open;
        }
        let mut seen = HashSet::default();
        for within in
            waiting.iter().map(|(_, open)| open).chain([&anywhere]).filter(|within| seen.insert(*within))
        {
            self.spend(waiting.len())?;
            let confined = waiting.iter().filter(|(_, open)| open.is_subset(within)).map(|(class, _)| *class);
            if !self.has_room(&confined.collect::<Vec<_>>(), within) {
                return Some(true);
            }
        }
        Some(!self.has_domains(&waiting))
    }

    /// Whether the nodes have as much free as the classes need, and as many places for the smallest as they have works.
    fn has_room(&self, classes: &[usize], nodes: &Nodes) -> bool {
        let amounts =
            |Capacity { cpus, memory: ByteSize(memory), disk: ByteSize(disk) }| [cpus, memory, disk];
        let mut works = 0;
        let mut lacking = [0u64; 3];
        let mut least = [u64::MAX; 3];
        for class in classes.iter().map(|class| &self.board.classes[*class]) {
            works += class.left() as u64;
            for (of, needs) in amounts(class.demand.needs).into_iter().enumerate() {
                lacking[of] = lacking[of].saturating_add(needs.saturating_mul(class.left() as u64));
                least[of] = least[of].min(needs);
            }
        }
        nodes.ones().any(|slot| {
            let free = amounts(self.board.free[slot]);
            let places = free.iter().zip(least).filter_map(|(free, least)| free.checked_div(least)).min();
            works = works.saturating_sub(places.unwrap_or(u64::MAX));
            lacking = std::array::from_fn(|of| lacking[of].saturating_sub(free[of]));
            works == 0 && lacking == [0; 3]
        })
    }

    /// Whether works that all bar each other have a domain each.
    fn has_domains(&self, waiting: &[(usize, Nodes)]) -> bool {
        let mut rivals: HashMap<usize, (usize, Nodes)> = HashMap::default();
        for (class, open) in waiting {
            let class = &self.board.classes[*class];
            let mut barring: Vec<_> = class.ties.exclusions.iter().map(|exclusion| exclusion.tally).collect();
            barring.dedup();
            for tally in barring.into_iter().filter(|tally| class.ties.marks.contains(tally)) {
                let (works, nodes) = rivals.entry(tally).or_default();
                *works += class.left();
                *nodes |= open;
            }
        }
        rivals.into_iter().all(|(tally, (works, nodes))| {
            let mut domains = HashSet::default();
            // A node without the key takes any number of them.
            nodes.ones().any(|slot| {
                self.board.tallies[tally]
                    .domain_of(slot)
                    .is_none_or(|domain| domains.insert(domain) && domains.len() >= works)
            })
        })
    }
}
