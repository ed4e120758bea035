//! Placement: filter, score, reserve. It reads a [`Fleet`] of nodes and a [`Snapshot`] of what is on them, and changes
//! nothing.
//!
//! | Term | Meaning |
//! |---|---|
//! | work | Resources that must share a node, such as a VM with its local volumes |
//! | demand | All that a work asks of its node |
//! | class | The works of one request that have equal demands, and so can change places |
//! | slot | A node's number in the fleet |
//! | domain | The nodes that have one value of a topology key |
//! | tally | How many of some VMs, such as those that a selector matches, are in each domain |
//! | spread | How many of the VMs of one `topologySpreadConstraint` are in each domain |
//! | ties | The tallies that one demand is counted in, must be near, or must stay away from |
//! | board | One request's choices so far. Each choice is a *move*, which the search can take back |
//!
//! ```text
//! works ─▶ board ─▶ greedy: each takes its best node ─▶ nodes
//!                      │ a dead end
//!                      ▼
//!                   search: every arrangement, within a bound ─▶ nodes, or why there are none
//! ```

mod board;
mod common;
mod cpu;
mod demand;
mod devices;
mod explain;
mod filter;
mod fleet;
mod greedy;
mod room;
mod scale;
mod score;
mod search;
mod snapshot;
mod spread;
mod tally;
mod ties;

use hostler_model::placement::Strategy;

pub use demand::{Demand, Departure, Guest, Link, Pin, Processor, ShareNeed, Work};
pub use explain::Verdict;
pub use filter::{network_fault, shortage};
pub use fleet::Fleet;
pub use search::{Bookmark, Effort};
pub use snapshot::{Named, Node, Resident, Rules, Snapshot};

use board::Board;
use explain::Unplaced;
use search::End;

pub struct Placement<'a> {
    /// Each work's node, in the order given.
    pub nodes: Result<Vec<&'a Node>, PlacementFailure>,
    /// Each work's verdict, in the same order. It is empty unless they were asked for.
    pub verdicts: Vec<Verdict>,
}

pub struct PlacementFailure {
    /// The work to blame.
    pub work: usize,
    pub why: String,
    /// The search has run out of effort before its bound, and may yet find an arrangement.
    pub is_paused: bool,
}

pub fn place<'a>(
    fleet: &'a Fleet,
    snapshot: &'a impl Snapshot,
    strategy: Strategy,
    works: &'a [Work<'a>],
    with_verdicts: bool,
    effort: &mut Effort,
) -> Placement<'a> {
    let Some(mut board) = Board::new(fleet, snapshot, works) else {
        let why = format!(
            "its VMs match each other's affinity terms or spread constraints in more than {} ways; use narrower selectors",
            ties::MOST
        );
        return Placement {
            nodes: Err(PlacementFailure { work: 0, why, is_paused: false }),
            verdicts: Vec::new(),
        };
    };
    let nodes =
        arrange(&mut board, strategy, effort).map(|()| board.nodes()).map_err(|unplaced| PlacementFailure {
            work: unplaced.work,
            why: unplaced.to_string(),
            is_paused: unplaced.end == End::Paused,
        });
    let verdicts = if with_verdicts { explain::verdicts(&mut board) } else { Vec::new() };
    Placement { nodes, verdicts }
}

/// The nodes that a work which moves could go to, and that suit it at least as well as the one that it leaves.
pub fn no_worse_nodes<'a>(
    fleet: &'a Fleet,
    snapshot: &'a impl Snapshot,
    work: &'a Work<'a>,
) -> Vec<&'a Node> {
    let from = work.demand.departure.and_then(|departure| fleet.slot(departure.from));
    let Some((board, from)) = Board::new(fleet, snapshot, std::slice::from_ref(work)).zip(from) else {
        return Vec::new();
    };
    let scorer = score::Scorer::new(&board, 0, Strategy::Spread);
    let is_no_worse =
        |slot: &usize| scorer.suitability(*slot) >= scorer.suitability(from) && scorer.of(&board, *slot) > 0;
    let nodes = board.classes[0].shortlist.ones().filter(is_no_worse).map(|slot| &fleet.nodes[slot]);
    nodes.filter(|node| filter::rejection(&work.demand, node).is_none()).collect()
}

/// Reserves a node on the board for every work, or else for none.
fn arrange(board: &mut Board<'_>, strategy: Strategy, effort: &mut Effort) -> Result<(), Unplaced> {
    let Err(stuck) = greedy::fill(board, strategy) else { return Ok(()) };
    let dead_end = board.clear();
    effort.spend(board.works.len() + board.classes.len() * board.fleet.len());
    board.is_cautious = true;
    let is_first_slice = effort.bookmark.is_none();
    match search::fill(board, strategy, effort) {
        End::Found => Ok(()),
        End::Stopped if greedy::squeeze(board, strategy) => Ok(()),
        End::Paused if is_first_slice && greedy::squeeze(board, strategy) => Ok(()),
        end => Err(Unplaced::new(board, &dead_end, stuck, end)),
    }
}
