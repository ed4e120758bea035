//! Why a VM or a volume that should leave its node is still there.

use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use super::NodeImpact;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relocation {
    pub last_failure: Option<Box<LastMoveFailure>>,
    /// A VM with a halt is kept shut down, whatever its `status`. A drain does not wait for a volume with one.
    pub halt: Option<Halt>,
}

impl Relocation {
    pub(super) fn impact_since(&self, old: &Self) -> NodeImpact {
        let Self { last_failure: _, halt } = self;
        NodeImpact::MustAct.when(*halt != old.halt)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastMoveFailure {
    pub why: String,
    /// How many moves in a row were called off.
    pub times: u32,
    /// The destination of the last move that was begun.
    pub tried: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    /// A drain has stopped it, until its node is uncordoned.
    Drain,
    /// A taint has evicted it, until it has moved or tolerates its node's taints.
    Taint,
    /// A drain has stopped it, since it can move only at rest.
    Carry,
}
