//! How a firewall stands on the nodes of its VMs.

use hostler_api::wire::{Detail, Dropped, Phase, State};
use hostler_model::assigned::Goal;
use hostler_model::capability::Capability;
use hostler_model::kinds::Firewall;
use hostler_model::problem::list;
use hostler_model::value::Name;

use super::Viewer;
use super::summary::{NodeStatus, Summary};
use crate::records::{Node, Resource};

/// Why a firewall may not be in force on a node. The worst comes last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    NotYet,
    Trying(String),
    Unheard(String),
    Failed(String),
}

pub(super) fn sorted_names<'a>(resources: impl Iterator<Item = &'a Resource>) -> Vec<Name> {
    let mut names: Vec<_> = resources.map(|resource| resource.name.clone()).collect();
    names.sort_by_cached_key(Name::natural_order);
    names
}

impl Viewer<'_> {
    pub(super) fn firewall_detail(&self, resource: &Resource, firewall: &Firewall) -> Detail {
        Detail::Firewall {
            selector: firewall.selector.to_string(),
            vms: sorted_names(self.records.guarded_by(resource)),
            ingress: firewall.rules.ingress.as_ref().map(Vec::len),
            egress: firewall.rules.egress.as_ref().map(Vec::len),
            dropped: None,
        }
    }

    pub(super) fn dropped_at(&self, vm: &Resource) -> Option<Dropped> {
        self.reports.usage(vm.node?)?.dropped_at(vm.id)
    }

    fn doubt(&self, firewall: &Resource, node: &Node, vm: &Resource) -> Option<Doubt> {
        if !node.facts.capabilities.contains(Capability::Firewalls) {
            return Some(Doubt::Failed(format!("on {}, {}", node.name, Capability::Firewalls.lack())));
        }
        // The VM may have come to be selected since the firewall last changed.
        let knows_vm = self.reports.report(node.id).is_some_and(|report| report.revision >= vm.changed);
        match self.node_status(node, firewall) {
            NodeStatus::Unheard(why) => Some(Doubt::Unheard(why)),
            NodeStatus::Reported { status, current: true } if knows_vm => match status.state {
                State::Ready => None,
                _ if status.message.is_empty() => Some(Doubt::NotYet),
                State::Failed => Some(Doubt::Failed(format!("on {}, {}", node.name, status.message))),
                _ => Some(Doubt::Trying(format!("on {}, {}", node.name, status.message))),
            },
            NodeStatus::Reported { .. } | NodeStatus::NotYet => Some(Doubt::NotYet),
        }
    }

    /// A firewall is as good as it is on the worst node where one of its VMs runs, or should.
    pub(super) fn firewall_summary(&self, firewall: &Resource) -> Summary {
        let is_down = |vm: &Resource| {
            vm.goal() != Some(Goal::Run)
                && self.status_of(vm).is_none_or(|status| status.state == State::Stopped)
        };
        let running = self.records.guarded_by(firewall).filter(|vm| !is_down(vm));
        let doubts: Vec<_> = running
            .filter_map(|vm| Some((self.doubt(firewall, self.records.node(vm.node?)?, vm)?, vm)))
            .collect();
        let Some(worst) = doubts.iter().map(|(doubt, _)| doubt).max() else {
            return Summary::settled(Phase::Ready);
        };
        let is_as_bad = |doubt: &Doubt| std::mem::discriminant(doubt) == std::mem::discriminant(worst);
        let names = sorted_names(doubts.iter().filter(|(doubt, _)| is_as_bad(doubt)).map(|(_, vm)| *vm));
        let vms = list(names.iter().map(|name| format!("vm \"{name}\"")));
        match worst {
            Doubt::NotYet => Summary { current: false, ..Summary::new(Phase::Pending, "") },
            Doubt::Trying(why) => {
                Summary::new(Phase::Pending, format!("it is not enforced on {vms} yet: {why}"))
            }
            Doubt::Unheard(why) => Summary {
                current: false,
                ..Summary::new(Phase::Unknown, format!("{vms} may have older rules, since {why}"))
            },
            Doubt::Failed(why) => Summary::new(Phase::Failed, format!("it is not enforced on {vms}: {why}")),
        }
    }
}
