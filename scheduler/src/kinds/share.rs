//! What the scheduler knows of Hostler's folder on a share.

use hostler_model::kinds::Share;
use hostler_model::value::Id;

use super::NodeImpact;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShareState {
    /// A node has made the folder. From then on, a node that cannot see it has not mounted the share.
    pub is_made: bool,
}

impl ShareState {
    /// `node` is the node that has been chosen to make the folder.
    pub(super) fn follow_edit(&mut self, old: &Share, new: &Share, node: &mut Option<Id>) {
        if !old.source.is_same_folder(&new.source) {
            self.is_made = false;
        }
        // The edit may be meant to leave out the node that cannot make the folder.
        if old != new && !self.is_made {
            *node = None;
        }
    }

    pub(super) fn impact_since(&self, old: &Self) -> NodeImpact {
        let Self { is_made } = self;
        NodeImpact::Informed.when(*is_made != old.is_made)
    }
}
