//! Plans the volumes that are copies of others, and lends this node's snapshots to the nodes that copy them.

use hostler_drivers::Fault;
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{CopySource, Sender, Volume};
use hostler_model::value::Id;

use super::{Action, Blocker, Peer, Planner};

#[derive(Clone, Debug, PartialEq)]
pub struct CopyWork {
    pub pool: Pool,
    pub volume: Volume,
    pub source: Original,
    /// The snapshot of the original that is copied.
    pub tag: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Original {
    Here(Pool, Box<Volume>),
    /// The peer's `migration` is the id of the original.
    There(Peer),
}

/// A snapshot that the nodes with these keys may read.
#[derive(Clone, Debug, PartialEq)]
pub struct Lent {
    pub pool: Pool,
    pub volume: Volume,
    pub readers: Vec<String>,
}

impl Planner<'_> {
    fn original(&self, id: Id) -> Result<(Pool, Volume), Blocker> {
        let volume = self.lookup.volumes.get(&id).ok_or_else(Blocker::quietly)?;
        // Work on its other snapshots must not make this look like another action.
        Ok((self.pool_of(volume)?, Volume { task: None, ..(*volume).clone() }))
    }

    pub(super) fn copy(&self, volume: &Volume, pool: &Pool) -> Result<Action, Blocker> {
        let (source, tag) = match self.desired.assignment.copies.get(&volume.id) {
            None => return Err(Blocker::Waiting("waiting for a snapshot of its original".to_owned())),
            Some(CopySource::Waiting(why)) => return Err(Blocker::Waiting(format!("waiting, since {why}"))),
            Some(CopySource::Failed(why)) => return Err(Fault::lasting(why).into()),
            Some(CopySource::Snapshot { volume, tag, sender: Some(Sender { address, key }) }) => {
                (Original::There(Peer { migration: *volume, address: *address, key: key.clone() }), *tag)
            }
            Some(CopySource::Snapshot { volume, tag, sender: None }) => {
                let (pool, volume) = self.original(*volume)?;
                (Original::Here(pool, Box::new(volume)), *tag)
            }
        };
        Ok(Action::Copy(Box::new(CopyWork { pool: pool.clone(), volume: volume.clone(), source, tag })))
    }

    pub(super) fn lend(&mut self) {
        for loan in &self.desired.assignment.loans {
            if let Ok((pool, volume)) = self.original(loan.volume) {
                self.plan
                    .lent
                    .insert((loan.volume, loan.tag), Lent { pool, volume, readers: loan.readers.clone() });
            }
        }
    }
}
