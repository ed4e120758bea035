//! What would happen if a node died: the placement of a failover, with nothing written.

use hostler_api::wire::{ApiError, ErrorCode, Failover, LossOptions, Plan, PlannedVm};
use hostler_model::assigned::Goal;
use hostler_model::request::Request;
use hostler_model::value::Id;

use super::route::Route;
use crate::placement::{Known, Origin, Verdict};
use crate::state::plan::DryRun;
use crate::state::{Cluster, Context, Node, Resource};

impl Cluster {
    /// Plans `requests` first, and then the loss. `placed` says that every running VM would restart.
    pub fn plan_loss(
        &mut self,
        requests: &[Request],
        options: &LossOptions,
        context: &mut Context<'_>,
    ) -> Result<Plan, ApiError> {
        self.follow_up();
        let checkpoint = self.checkpoint();
        self.rehearsal = Some(DryRun::default());
        let plan = self.apply(requests, false, context).and_then(|_| {
            let mut nodes = match &options.node {
                Some(name) => {
                    vec![self.need_node(name).map_err(|why| ApiError::new(ErrorCode::NotFound, why))?]
                }
                None => self.nodes().collect(),
            };
            nodes.sort_by_cached_key(|node| node.name.natural_order());
            // With every node's verdict, the loss of each would grow with the square of the cluster.
            let with_verdicts = !options.brief && options.node.is_some();
            let mut plan = Plan {
                vms: nodes.iter().flat_map(|node| self.loss_of(node, with_verdicts)).collect(),
                ..Plan::default()
            };
            plan.outcome.waiting =
                self.rehearsal.iter().flat_map(|rehearsal| rehearsal.refusals.clone()).collect();
            plan.outcome.waiting.extend(self.why_waiting(requests, "would wait"));
            plan.placed = plan.outcome.waiting.is_empty() && plan.vms.iter().all(|vm| vm.node.is_some());
            Ok(plan)
        });
        self.rehearsal = None;
        self.go_back_to(checkpoint);
        plan
    }

    fn loss_of(&self, node: &Node, with_verdicts: bool) -> Vec<PlannedVm> {
        let running = self.on_node(node.id).filter(|vm| vm.goal() == Some(Goal::Run));
        let routes = self.routes_from(node, running, with_verdicts);
        let planned = |route: &Route, vm: &Resource| PlannedVm {
            name: vm.name.clone(),
            node: route.to.as_ref().ok().and_then(|to| self.node(*to)).map(|to| to.name.clone()),
            feasible: route.verdict.feasible.clone(),
            rejected: route.verdict.rejected.clone(),
            lost: Some(node.name.clone()),
            reason: route.to.as_ref().err().cloned().unwrap_or_default(),
        };
        let vms = routes.iter().flat_map(|route| {
            self.all(route.subjects.clone())
                .filter(|vm| vm.goal() == Some(Goal::Run))
                .map(|vm| planned(route, vm))
        });
        let mut vms: Vec<_> = vms.collect();
        vms.sort_by_cached_key(|vm| vm.name.natural_order());
        vms
    }

    fn routes_from<'a>(
        &'a self,
        node: &Node,
        vms: impl Iterator<Item = &'a Resource>,
        with_verdicts: bool,
    ) -> Vec<Route> {
        let (mut routes, mut able) = (Vec::new(), Vec::<Id>::new());
        let silent = self.nodes().filter(|other| other.is_silent() || other.id == node.id).count();
        for vm in vms {
            let to = match (self.failover_after(vm), vm.in_flight) {
                (Err(why), _) => Err(why),
                _ if node.facts.address.is_some_and(|own| self.settings.sole_scheduler.contains(&own)) => {
                    Err(format!(
                        "the only scheduler runs on {} too, and nothing fails over until a scheduler is back",
                        node.name
                    ))
                }
                _ if self.pauses_failover(silent) => {
                    Err(format!("{silent} nodes would be silent, which pauses failover"))
                }
                // Its room there is reserved.
                (Ok(_), Some(in_flight)) => Ok(in_flight.to),
                (Ok(_), None) => {
                    able.push(vm.id);
                    continue;
                }
            };
            routes.push(Route { subjects: vec![vm.id], to, verdict: Verdict::default() });
        }
        let origin = Origin { from: Known(node), to: None, shuns: None, is_failover: true };
        routes.extend(self.route(&able, origin, with_verdicts));
        routes
    }

    /// For one VM, when all that run on its node need a new one. `None` while it has no node.
    pub fn failover(&self, vm: &Resource) -> Option<Failover> {
        let node = self.node(vm.node?)?;
        let lost = self.on_node(node.id).filter(|other| other.goal() == Some(Goal::Run) || other.id == vm.id);
        let to =
            self.routes_from(node, lost, false).into_iter().find(|route| route.subjects.contains(&vm.id))?.to;
        Some(match to.and_then(|to| Ok((to, self.failover_after(vm)?))) {
            Ok((to, seconds)) => Failover {
                possible: true,
                message: format!(
                    "it would restart on {} once {} has been unreachable for {seconds} s",
                    self.node(to)?.name,
                    node.name
                ),
            },
            Err(message) => Failover { possible: false, message },
        })
    }
}
