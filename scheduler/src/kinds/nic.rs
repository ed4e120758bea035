//! The addresses that the scheduler has given to a NIC.

use std::net::IpAddr;

use hostler_model::kinds::Nic;
use hostler_model::value::MacAddr;
use serde::{Deserialize, Serialize};

use super::NodeImpact;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NicState {
    /// It is given in the commit that accepts the NIC. Only a restore can take it away again.
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub mac: MacAddr,
    pub addresses: Vec<IpAddr>,
}

impl NicState {
    /// Gives up the addresses if the NIC is now on another network, or asks for others.
    pub(super) fn follow_edit(&mut self, old: &Nic, new: &Nic) {
        let Some(lease) = &mut self.lease else { return };
        let asks_for_others = !new.ip_addresses.is_empty() && new.ip_addresses != lease.addresses;
        if old.network != new.network || asks_for_others {
            lease.addresses.clear();
        }
    }

    pub(super) fn impact_since(&self, old: &Self) -> NodeImpact {
        let Self { lease } = self;
        NodeImpact::MustAct.when(*lease != old.lease)
    }
}
