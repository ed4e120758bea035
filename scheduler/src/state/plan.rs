//! Plans: a file is applied, looked at, and undone. Without a cluster, on nodes that are only imagined.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::tls::Fingerprint;
use hostler_api::wire::{
    Action, ApiError, Change, Collection, ErrorCode, LossOptions, Plan, PlanOptions, PlannedVm,
};
use hostler_model::node::{Capacity, Facts};
use hostler_model::placement::{ARCH_LABEL, Strategy};
use hostler_model::request::{Request, RequestFile, StatedNode};
use hostler_model::resource::{Backing, Image, Kind, Segment, Spec};
use hostler_model::value::{ByteSize, Id, Name, Reference, Secret};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::edit::Objection;
use super::{Cluster, Condition, Context, Node, Resource, Settings, marks};
use crate::placement::Verdict;

/// What an imagined node has where its `capacity` is silent. It is finite, so that VMs still spread.
const PLENTY: Capacity = Capacity { cpus: 1 << 20, memory: ByteSize(1 << 50), disk: ByteSize(1 << 56) };
/// The reply lists every node for every VM.
const MOST_VERDICTS: usize = 5_000_000;
const ASSUMED_SHARE: &str = "{id: assumed share, spec: [{type: share, name: assumed, path: /assumed}]}";

/// The cluster holds one for as long as it is making a plan.
#[derive(Debug, Default, PartialEq)]
pub(super) struct DryRun {
    /// By VM. `None` if they are not wanted.
    pub verdicts: Option<HashMap<Id, Verdict>>,
    /// Why each update that does not fit would be refused.
    pub refusals: Vec<String>,
    /// What every node has, while nodes are being made up.
    pub imagined: Option<Facts>,
}

/// Which of its two files an offline plan refuses.
#[derive(Debug)]
pub enum OfflineError {
    Nodes(ApiError),
    Requests(ApiError),
}

/// Plans `requests`, and then any `loss`, on the nodes that `nodes` lists. Whatever else that lists is applied first.
pub fn plan_offline(
    nodes: &[Request],
    requests: &[Request],
    strategy: Strategy,
    brief: bool,
    loss: Option<&LossOptions>,
) -> Result<Plan, OfflineError> {
    let mut context = Context { now: 0, random: &mut StdRng::seed_from_u64(0) };
    let settings = Settings::new(Id::from_random(0), String::new(), Secret::new(""));
    let mut cluster = Cluster::new(Settings { strategy, ..settings });
    let specs = || {
        nodes
            .iter()
            .chain(requests)
            .flat_map(|request| &request.resources)
            .filter_map(|resource| resource.spec.as_ref())
    };
    let imagined = Some(facts_for(specs()));
    cluster.rehearsal = Some(DryRun { imagined, ..DryRun::default() });

    let needs_share =
        specs().any(|spec| matches!(spec, Spec::Volume(volume) if volume.backing == Backing::Shared));
    if needs_share && !specs().any(|spec| matches!(spec, Spec::Share(_))) {
        let share =
            RequestFile::parse(ASSUMED_SHARE.as_bytes()).map(|file| file.requests).unwrap_or_default();
        cluster.apply(&share, false, &mut context).map_err(OfflineError::Requests)?;
    }
    // One file may serve as both.
    let (mut scene, mut planned) = (nodes.to_vec(), requests.to_vec());
    scene.iter_mut().filter(|own| requests.contains(own)).for_each(|request| request.resources.clear());
    planned.iter_mut().filter(|own| nodes.contains(own)).for_each(|request| request.nodes.clear());
    cluster.apply(&scene, false, &mut context).map_err(OfflineError::Nodes)?;
    let left_out = cluster.why_waiting(&scene, "of the nodes' file is not placed");
    let plan = match loss {
        Some(loss) => cluster.plan_loss(&planned, loss, &mut context),
        None => cluster.plan(&planned, PlanOptions { prune: false, brief }, &mut context),
    };
    let mut plan = plan.map_err(OfflineError::Requests)?;
    plan.outcome.notes.extend(left_out);
    Ok(plan)
}

/// An imagined node has every image and bridge that is asked for.
fn facts_for<'a>(specs: impl Iterator<Item = &'a Spec<Reference>>) -> Facts {
    let (uplink, address) = (Some("uplink".to_owned()), Some(Ipv4Addr::UNSPECIFIED.into()));
    let mut facts = Facts { capacity: PLENTY, uefi: true, uplink, address, ..Facts::default() };
    for spec in specs {
        match spec {
            Spec::Volume(volume) if let Some(Image::Named(image)) = &volume.image => {
                facts.images.insert(image.clone())
            }
            Spec::Network(network) if let Segment::Flat(bridge) = &network.segment => {
                facts.bridges.insert(bridge.clone())
            }
            _ => false,
        };
    }
    facts
}

impl Cluster {
    /// Says what applying the requests would do, and changes nothing.
    pub fn plan(
        &mut self,
        requests: &[Request],
        options: PlanOptions,
        context: &mut Context<'_>,
    ) -> Result<Plan, ApiError> {
        self.follow_up();
        let vms = requests
            .iter()
            .flat_map(|request| &request.resources)
            .filter(|resource| resource.kind() == Kind::Vm)
            .count();
        if !options.brief && vms.saturating_mul(self.nodes.len()) > MOST_VERDICTS {
            let why = format!(
                "a plan lists at most {MOST_VERDICTS} pairs of a VM and a node; plan fewer VMs, or ask for a `brief` one, as the table is"
            );
            return Err(ApiError::new(ErrorCode::TooLarge, why));
        }
        let checkpoint = self.checkpoint();
        let verdicts = (!options.brief).then(HashMap::default);
        self.rehearsal = Some(DryRun { verdicts, ..DryRun::default() });
        let applied = self.apply(requests, options.prune, context);
        let rehearsal = self.rehearsal.take().unwrap_or_default();
        let plan = applied.map(|(mut outcome, erasure)| {
            let waiting = self.why_waiting(requests, "would wait");
            outcome.waiting = rehearsal.refusals.into_iter().chain(waiting).collect();
            let stays = |change: &&Change| {
                change.kind == Collection::Resources(Kind::Vm) && change.action != Action::Deleted
            };
            let vms = self.all(outcome.changes.iter().filter(stays).filter_map(|change| change.id));
            let vms = vms.map(|vm| self.planned(vm, rehearsal.verdicts.as_ref())).collect();
            // The ids that were minted here are not those that an apply would mint.
            outcome
                .changes
                .iter_mut()
                .filter(|change| change.action == Action::Created)
                .for_each(|change| change.id = None);
            Plan {
                placed: outcome.waiting.is_empty(),
                vms,
                erases: erasure.into_volumes(),
                diff: self.diff(checkpoint.mark),
                outcome,
            }
        });
        self.go_back_to(checkpoint);
        plan
    }

    fn planned(&self, vm: &Resource, verdicts: Option<&HashMap<Id, Verdict>>) -> PlannedVm {
        let node = vm.node.and_then(|node| self.node(node)).map(|node| node.name.clone());
        // A VM that stays as it is was not judged.
        let staying = || Verdict {
            feasible: Arc::new(node.iter().cloned().collect()),
            rejected: Arc::new(BTreeMap::new()),
        };
        let verdict = verdicts.map(|verdicts| verdicts.get(&vm.id).cloned().unwrap_or_else(staying));
        let Verdict { feasible, rejected } = verdict.unwrap_or_default();
        PlannedVm { name: vm.name.clone(), node, feasible, rejected, lost: None, reason: String::new() }
    }

    /// Makes up the node, or edits the one that was made up before.
    pub(super) fn imagine_node(
        &mut self,
        request: &Name,
        stated: &StatedNode,
        facts: Facts,
        context: &mut Context<'_>,
    ) -> Result<Change, Objection> {
        let known = self.find_node(&Reference::Name(stated.title())).or_else(|| self.node(stated.id?));
        let mut node = known.cloned().unwrap_or_else(|| {
            let id = stated.id.unwrap_or_else(|| Id::from_random(context.random.random()));
            Node {
                condition: Condition::Ready,
                ..Node::new(id, stated.title(), Fingerprint::of(&[]), facts, 0)
            }
        });
        if stated.id.is_some_and(|id| id != node.id)
            || stated.name.as_ref().is_some_and(|name| *name != node.name)
        {
            return Err((
                "name",
                format!("this is also node \"{}\" with the id {}; keep one", node.name, node.id),
            ));
        }
        if let Some(arch) = stated.arch.or_else(|| stated.labels.get(ARCH_LABEL)?.parse().ok()) {
            node.facts.arch = arch;
            node.labels.insert(ARCH_LABEL.to_owned(), arch.to_string());
        }
        let (capacity, had) = (stated.capacity.unwrap_or_default(), node.facts.capacity);
        node.facts.capacity = Capacity {
            cpus: capacity.cpus.unwrap_or(had.cpus),
            memory: capacity.memory.unwrap_or(had.memory),
            disk: capacity.disk.unwrap_or(had.disk),
        };
        marks::state(&mut node, request, stated);
        Ok(self.put_node(node))
    }
}
