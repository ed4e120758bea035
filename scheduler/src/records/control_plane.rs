//! The record of the nodes that have been promoted. A cluster with one scheduler, or with an etcd of the operator's
//! own, has none.

use std::net::IpAddr;

use hostler_api::Address;
use hostler_model::value::{Id, Name};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlPlane {
    pub members: Vec<Member>,
    /// The node whose scheduler leads. Until the store is in etcd, it is the first host.
    pub leader: Id,
    pub is_in_etcd: bool,
    /// The text of `scheduler.toml`.
    pub settings: String,
    /// The port that those settings give the API.
    pub port: u16,
    /// The first host served the web console, so the others do too.
    pub runs_console: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub node: Id,
    /// A member outlasts its node's removal until etcd has dropped it.
    pub name: Name,
    pub address: IpAddr,
    pub tenure: Id,
    pub stage: MemberStage,
    pub is_leaving: bool,
    pub health: Health,
    /// Why its agent cannot carry out its order.
    pub fault: Option<String>,
    /// Why etcd has refused the last step of its joining or its leaving.
    pub refusal: Option<String>,
}

/// The stages of a promotion, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberStage {
    Preparing,
    Prepared,
    /// The first member takes this stage in place of `Learner`.
    Founding,
    /// It copies etcd's data, and has no vote.
    Learner,
    Voter,
    /// Its scheduler has answered.
    Serving,
}

/// What the leader's probes have found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub is_etcd_up: bool,
    pub is_scheduler_up: bool,
}

impl Member {
    pub fn votes(&self) -> bool {
        self.stage >= MemberStage::Voter
    }

    /// A scheduler uses only the etcd on its own host.
    pub fn can_lead(&self) -> bool {
        self.votes() && self.health.is_etcd_up && self.health.is_scheduler_up
    }
}

/// Whether these members, as they are now, have a quorum and a scheduler once `is_lost` has taken its toll.
pub fn keep_a_leader<'a>(
    members: impl Iterator<Item = &'a Member>,
    is_lost: impl Fn(&Member) -> bool,
) -> bool {
    let voters: Vec<_> = members.filter(|member| member.votes()).collect();
    let up = || voters.iter().filter(|member| member.health.is_etcd_up && !is_lost(member));
    up().count() * 2 > voters.len() && up().any(|member| member.can_lead())
}

impl ControlPlane {
    pub fn member(&self, node: Id) -> Option<&Member> {
        self.members.iter().find(|member| member.node == node)
    }

    pub fn staying(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_leaving)
    }

    /// Whether no promotion or demotion is under way.
    pub fn is_settled(&self) -> bool {
        self.members.len() > 1
            && self.members.iter().all(|member| member.stage == MemberStage::Serving && !member.is_leaving)
    }

    /// Whether there would still be a leader without this host.
    pub fn survives(&self, lost: Id) -> bool {
        match self.is_in_etcd {
            true => keep_a_leader(self.members.iter(), |member| member.node == lost),
            false => lost != self.leader,
        }
    }

    pub fn address_of(&self, member: &Member) -> Address {
        Address::Tcp { host: member.address.to_string(), port: self.port }
    }

    /// Where clients and nodes may find the leader.
    pub fn servers(&self) -> Vec<Address> {
        self.members
            .iter()
            .filter(|member| self.is_in_etcd && member.votes())
            .map(|member| self.address_of(member))
            .collect()
    }
}
