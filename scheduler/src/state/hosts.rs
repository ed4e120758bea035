//! Which host is a node. A node's key is a file, and a copy of it would let two hosts run the same VMs.

use hostler_api::wire::HostClaim;
use hostler_model::value::Id;

use super::{Cluster, Node};

impl Node {
    /// The first host to speak is the node's, unless it knows that its state folder was made on another.
    pub fn admits(&self, claim: HostClaim) -> bool {
        self.host.map_or(!claim.is_copy, |own| own == claim.id)
    }
}

impl Cluster {
    pub(super) fn set_host(&mut self, node: Id, host: Id) {
        if let Some(node) = self.node(node) {
            self.put(Node { host: Some(host), ..node.clone() });
        }
    }
}
