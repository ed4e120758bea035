//! What a decision needs of the outside world. It is an argument, so that a test or the simulation can choose it.

use rand::rngs::StdRng;

use crate::clock::Timestamp;

/// What a command needs of the outside world.
pub struct Context<'a> {
    pub now: Timestamp,
    pub random: &'a mut StdRng,
}
