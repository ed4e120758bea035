//! One request's reservations so far, and the filters that depend on them.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use hostler_model::node::Capacity;

use crate::demand::{Demand, Work};
use crate::devices::FreeDevices;
use crate::fleet::{Fleet, Nodes, Slot};
use crate::snapshot::{Node, Snapshot};
use crate::spread::{self, Spread};
use crate::tally::Tally;
use crate::ties::{self, Affinity, Ties};

/// A class is the works that have equal demands. They are placed in the order given.
pub(crate) struct Class<'a> {
    pub demand: &'a Demand<'a>,
    pub works: Vec<usize>,
    placed: usize,
    /// The nodes that may be able to take a work of this class. No other node can.
    pub shortlist: Nodes,
    pub ties: Ties,
}

impl Class<'_> {
    pub fn left(&self) -> usize {
        self.works.len() - self.placed
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Move {
    pub class: usize,
    pub slot: Slot,
}

/// Why a node's neighbours rule it out. The last two hold the number of a spread, and the others that of a tally.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conflict {
    Barred(usize),
    BarredInside(usize),
    NoTopology(usize),
    Alone(usize),
    NoDomain(usize),
    Skewed(usize),
}

pub(crate) struct Board<'a> {
    pub fleet: &'a Fleet,
    pub works: &'a [Work<'a>],
    pub classes: Vec<Class<'a>>,
    /// The classes that are hardest to place come first.
    pub order: Vec<usize>,
    pub tallies: Vec<Tally<'a>>,
    pub spreads: Vec<Spread<'a>>,
    pub free: Vec<Capacity>,
    pub devices: FreeDevices<'a>,
    pub moves: Vec<Move>,
    /// The best nodes have led to a dead end, so a VM now goes only where the VMs that must be near it fit too.
    pub is_cautious: bool,
}

impl<'a> Board<'a> {
    /// `None` if the works are tied to each other in more than [`ties::MOST`] ways.
    pub fn new(fleet: &'a Fleet, snapshot: &'a impl Snapshot, works: &'a [Work<'a>]) -> Option<Self> {
        let mut demands = Vec::<&Demand<'_>>::new();
        let mut members = Vec::<Vec<usize>>::new();
        let mut numbers = HashMap::default();
        for (index, work) in works.iter().enumerate() {
            let number = match demands.last() {
                Some(last) if **last == work.demand => demands.len() - 1,
                _ => *numbers.entry(&work.demand).or_insert(demands.len()),
            };
            if number == demands.len() {
                demands.push(&work.demand);
                members.push(Vec::new());
            }
            members[number].push(index);
        }
        let (tallies, mut ties) = ties::build(fleet, snapshot, works, &demands)?;
        let spreads = spread::build(fleet, snapshot, works, &demands, &mut ties)?;
        let class = |((demand, works), ties)| Class {
            demand,
            works,
            placed: 0,
            shortlist: fleet.shortlist(demand),
            ties,
        };
        let classes: Vec<_> = demands.into_iter().zip(members).zip(ties).map(class).collect();
        let order = (0..classes.len()).collect();
        let mut board = Self {
            fleet,
            works,
            classes,
            order,
            tallies,
            spreads,
            free: fleet.free.clone(),
            devices: FreeDevices::new(fleet, snapshot, works),
            moves: Vec::new(),
            is_cautious: false,
        };
        for class in 0..board.classes.len() {
            board.add_pending(class, board.classes[class].works.len().cast_signed());
        }
        board.sort();
        Some(board)
    }

    /// Puts the classes with the fewest nodes to choose from first, and among those the largest.
    pub fn sort(&mut self) {
        self.order.sort_by_cached_key(|number| {
            let Class { shortlist, demand, .. } = &self.classes[*number];
            (
                shortlist.count_ones(..),
                Reverse((demand.needs.memory, demand.needs.cpus, demand.needs.disk)),
                *number,
            )
        });
    }

    fn add_pending(&mut self, class: usize, works: isize) {
        let ties = &self.classes[class].ties;
        for &number in &ties.spread_marks {
            self.spreads[number].pending = self.spreads[number].pending.saturating_add_signed(works);
        }
        for &number in &ties.marks {
            let tally = &mut self.tallies[number];
            tally.pending = tally.pending.saturating_add_signed(works);
            if !ties.is_drawn_to(number) {
                tally.pending_outsiders = tally.pending_outsiders.saturating_add_signed(works);
            }
        }
    }

    /// Whether a work that is not placed yet could come to satisfy this affinity in some domain.
    pub fn awaits(&self, affinity: &Affinity) -> bool {
        let pending =
            |tally: &Tally<'_>| if affinity.may_lead { tally.pending_outsiders } else { tally.pending };
        !affinity.is_met_inside && affinity.tallies.iter().any(|tally| pending(&self.tallies[*tally]) > 0)
    }

    /// The class to place next. A VM follows those that it wants to be near; where they want each other, one leads.
    pub fn next(&self) -> Option<usize> {
        let mut best: Option<(bool, usize)> = None;
        for &number in self.order.iter().filter(|number| self.classes[**number].left() > 0) {
            let mut awaiting = self.classes[number]
                .ties
                .affinities
                .iter()
                .filter(|affinity| self.awaits(affinity))
                .peekable();
            if awaiting.peek().is_none() {
                return Some(number);
            }
            let has_company =
                awaiting.flat_map(|affinity| &affinity.tallies).all(|tally| !self.tallies[*tally].is_empty());
            if best.is_none_or(|(had_company, _)| has_company && !had_company) {
                best = Some((has_company, number));
            }
        }
        best.map(|(_, number)| number)
    }

    pub fn reserve(&mut self, next: Move) {
        self.free[next.slot] = self.free[next.slot] - self.classes[next.class].demand.needs;
        self.classes[next.class].placed += 1;
        self.mark(next, true);
        self.moves.push(next);
    }

    /// Takes back the last move.
    pub fn release(&mut self) -> Option<Move> {
        let last = self.moves.pop()?;
        self.free[last.slot] = self.free[last.slot] + self.classes[last.class].demand.needs;
        self.classes[last.class].placed -= 1;
        self.mark(last, false);
        Some(last)
    }

    /// Takes back all moves, and returns them in the order that they were made.
    pub fn clear(&mut self) -> Vec<Move> {
        let moves = self.moves.clone();
        while self.release().is_some() {}
        moves
    }

    fn mark(&mut self, Move { class, slot }: Move, is_added: bool) {
        self.devices.reserve(self.classes[class].demand, slot, is_added);
        for tally in self.classes[class].ties.marks.iter() {
            self.tallies[*tally].count(slot, is_added);
        }
        for spread in self.classes[class].ties.spread_marks.iter() {
            self.spreads[*spread].count(slot, is_added);
        }
        self.add_pending(class, if is_added { -1 } else { 1 });
    }

    /// The first of the affinity's tallies that counts no VM in this node's domain.
    pub fn unmet(&self, affinity: &Affinity, slot: Slot) -> Option<usize> {
        affinity
            .tallies
            .iter()
            .copied()
            .find(|tally| !affinity.is_met_inside && !self.tallies[*tally].covers(slot))
    }

    /// A VM may go ahead of those that it wants to be near, on the promise that they follow. One that could lead
    /// its group may not, unless this `is_hopeful`, which asks whether it could go there at any later time.
    #[inline]
    pub fn conflict(&self, Move { class, slot }: Move, is_hopeful: bool) -> Option<Conflict> {
        let ties = &self.classes[class].ties;
        for exclusion in &ties.exclusions {
            let tally = &self.tallies[exclusion.tally];
            if tally.covers(slot) {
                return Some(Conflict::Barred(exclusion.tally));
            }
            if exclusion.is_inner && tally.domain_of(slot).is_some() {
                return Some(Conflict::BarredInside(exclusion.tally));
            }
        }
        for bound in &ties.bounds {
            let spread = &self.spreads[bound.spread];
            // Other VMs may yet fill the emptiest domain.
            let may_even_out = is_hopeful && spread.pending > bound.own as usize;
            match spread.domain_of(slot) {
                _ if !spread.constraint.is_required() => {}
                None => return Some(Conflict::NoDomain(bound.spread)),
                Some(domain) if !may_even_out && spread.is_skewed(domain, bound.own) => {
                    return Some(Conflict::Skewed(bound.spread));
                }
                Some(_) => {}
            }
        }
        ties.affinities.iter().find_map(|affinity| {
            let mut tallies = affinity.tallies.iter().map(|number| (*number, &self.tallies[*number]));
            if let Some((number, _)) = tallies.clone().find(|(_, tally)| tally.domain_of(slot).is_none()) {
                return Some(Conflict::NoTopology(number));
            }
            let unmet = self.unmet(affinity, slot)?;
            let leads = affinity.may_lead && tallies.all(|(_, tally)| tally.is_empty());
            let promises = (is_hopeful || !affinity.may_lead) && self.awaits(affinity);
            (!leads && !promises).then_some(Conflict::Alone(unmet))
        })
    }

    /// Whether the node has the room, the devices, and the right neighbours.
    #[inline]
    pub fn allows(&self, next: Move, is_hopeful: bool) -> bool {
        self.free[next.slot].holds(self.classes[next.class].demand.needs)
            && self.devices.lacking(self.classes[next.class].demand, next.slot).is_none()
            && self.conflict(next, is_hopeful).is_none()
    }

    /// The nodes where this class would open a domain to a waiting class that needs it. `None` unless cautious.
    pub fn inviting(&self, number: usize) -> Option<Nodes> {
        /// How many followers are checked, since each costs a pass over the nodes.
        const FOLLOWERS: usize = 4;
        let own = self.classes.get(number).filter(|_| self.is_cautious)?;
        let others =
            self.order.iter().copied().filter(|other| *other != number && self.classes[*other].left() > 0);
        let followers = others.flat_map(|other| {
            let needed = move |tally: &&usize| {
                self.classes[other].ties.is_drawn_to(**tally) && !own.ties.is_drawn_to(**tally)
            };
            own.ties.marks.iter().filter(needed).map(move |tally| (other, &self.tallies[*tally]))
        });
        let mut inviting = None;
        for (class, tally) in followers.take(FOLLOWERS) {
            let follower = &self.classes[class];
            let could_follow = |slot: &Slot| {
                let has_room = !tally.is_local(*slot)
                    || self.free[*slot].holds(own.demand.needs + follower.demand.needs);
                has_room && !tally.covers(*slot) && self.allows(Move { class, slot: *slot }, true)
            };
            let domains: HashSet<_> = follower
                .shortlist
                .ones()
                .filter(could_follow)
                .filter_map(|slot| tally.domain_of(slot))
                .collect();
            let members = domains.iter().flat_map(|domain| tally.members(domain)).copied();
            inviting.get_or_insert_with(|| self.fleet.set_of([])).extend(members);
        }
        inviting
    }

    /// The class of a VM that was placed ahead of the VMs that it must be near, if none of those can join it any more.
    pub fn stranded_leader(&self) -> Option<usize> {
        let is_broken = |made: &&Move| {
            let mut affinities = self.classes[made.class].ties.affinities.iter();
            affinities.any(|affinity| {
                !affinity.may_lead && !self.awaits(affinity) && self.unmet(affinity, made.slot).is_some()
            })
        };
        self.moves.iter().find(is_broken).map(|made| made.class)
    }

    /// The work that a class would place next, or else its last.
    pub fn turn(&self, class: usize) -> usize {
        let Class { works, placed, .. } = &self.classes[class];
        works[(*placed).min(works.len() - 1)]
    }

    /// The node of each work, once all are placed.
    pub fn nodes(&self) -> Vec<&'a Node> {
        let mut turns: Vec<_> = self.classes.iter().map(|class| class.works.iter()).collect();
        let mut chosen: Vec<_> =
            self.moves.iter().map(|made| (turns[made.class].next(), made.slot)).collect();
        chosen.sort_unstable();
        chosen.into_iter().map(|(_, slot)| &self.fleet.nodes[slot]).collect()
    }
}
