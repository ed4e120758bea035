//! Plans: a file is applied, looked at, and undone. Without a cluster, that happens on nodes that are only imagined.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::{
    Action, ApiError, Change, Collection, ErrorCode, LossOptions, Outcome, Plan, PlanOptions, PlannedEdit,
    PlannedVm,
};
use hostler_model::capability::Capabilities;
use hostler_model::kinds::{self, Image, Kind, Segment, Spec, StatedSpec, Type};
use hostler_model::node::{Capacity, Facts};
use hostler_model::placement::Strategy;
use hostler_model::request::{Request, RequestFile};
use hostler_model::value::{ByteSize, Id, ProjectName, Secret};
use hostler_placement::Verdict;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::apply::{Unlisted, apply_all};
use super::consent::PendingErasure;
use super::diff::diff;
use super::edit::edited;
use super::firewalls::firewalled;
use super::{apply, check_quota};
use crate::context::Context;
use crate::moves::loss_of;
use crate::placing::{Backlog, DryRun, Placer, why_waiting};
use crate::records::{Records, Resource, Settings};

/// What an imagined node has where its `capacity` is silent. It is finite, so that VMs still spread.
const PLENTY: Capacity = Capacity { cpus: 1 << 20, memory: ByteSize(1 << 50), disk: ByteSize(1 << 56) };

/// The limit on VMs times nodes in a full plan, whose reply lists every node for every VM.
const MOST_VERDICTS: usize = 5_000_000;

const ASSUMED_SHARE: &str = "{id: assumed share, spec: [{type: share, name: assumed, path: /assumed}]}";

/// Which of its two files an offline plan refuses.
#[derive(Debug)]
pub enum OfflineError {
    Nodes(ApiError),
    Requests(ApiError),
}

/// Applies requests to a copy of the backlog and to records that are put back afterwards. `look` sees the result.
fn rehearse<T>(
    records: &mut Records,
    backlog: &Backlog,
    (project, requests, unlisted): (&ProjectName, &[Request], Unlisted),
    mut dry_run: DryRun,
    context: &mut Context<'_>,
    look: impl FnOnce(&Records, usize, DryRun, (Outcome, PendingErasure)) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let checkpoint = records.checkpoint();
    let mut placer = Placer { records, backlog: &mut backlog.clone(), dry_run: Some(&mut dry_run) };
    let charged = placer.records.charged(project);
    let applied = apply_all(&mut placer, project, requests, unlisted, None, context);
    dry_run.refusals.extend(check_quota(records, project, charged).err());
    let seen = applied.and_then(|applied| look(records, checkpoint.mark, dry_run, applied));
    records.go_back_to(checkpoint);
    seen
}

/// Says what applying the requests would do, and changes nothing.
pub fn plan(
    records: &mut Records,
    backlog: &Backlog,
    project: &ProjectName,
    requests: &[Request],
    options: PlanOptions,
    context: &mut Context<'_>,
) -> Result<Plan, ApiError> {
    let resources = requests.iter().flat_map(|request| &request.resources);
    let vms = resources.filter(|resource| resource.kind() == Kind::Vm).count();
    if !options.brief && vms.saturating_mul(records.node_count()) > MOST_VERDICTS {
        let why = format!(
            "a plan lists at most {MOST_VERDICTS} pairs of a VM and a node; plan fewer VMs, or ask for a `brief` one, as the table is"
        );
        return Err(ApiError::new(ErrorCode::TooLarge, why));
    }
    let dry_run = DryRun { verdicts: (!options.brief).then(HashMap::default), ..DryRun::default() };
    let unlisted = if options.prune { Unlisted::Prune } else { Unlisted::Mention };
    plan_with(records, backlog, (project, requests, unlisted), dry_run, context)
}

/// The same for an edit. The plan is a brief one.
pub fn plan_edit(
    records: &mut Records,
    backlog: &Backlog,
    project: &ProjectName,
    edit: &PlannedEdit,
    context: &mut Context<'_>,
) -> Result<Plan, ApiError> {
    let (project, requests) = edited(records, project, (edit.kind, &edit.name), &edit.patch)?;
    plan_with(records, backlog, (project, &requests, Unlisted::Ignore), DryRun::default(), context)
}

fn plan_with(
    records: &mut Records,
    backlog: &Backlog,
    (project, requests, unlisted): (&ProjectName, &[Request], Unlisted),
    dry_run: DryRun,
    context: &mut Context<'_>,
) -> Result<Plan, ApiError> {
    rehearse(
        records,
        backlog,
        (project, requests, unlisted),
        dry_run,
        context,
        |records, mark, dry_run, (mut outcome, erasure)| {
            outcome.waiting =
                [dry_run.refusals, why_waiting(records, project, requests, "would wait")].concat();
            let stays = |change: &&Change| {
                change.kind == Collection::Resources(Kind::Vm) && change.action != Action::Deleted
            };
            let vms = records.all(outcome.changes.iter().filter(stays).filter_map(|change| change.id));
            let vms = vms.map(|vm| planned_vm(records, vm, dry_run.verdicts.as_ref())).collect();
            // The ids that were minted here are not those that an apply would mint.
            for change in outcome.changes.iter_mut().filter(|change| change.action == Action::Created) {
                change.id = None;
            }
            Ok(Plan {
                new_annotations: outcome.restated.iter().map(|(_, request)| request.clone()).collect(),
                firewalled: firewalled(records, mark),
                placed: outcome.waiting.is_empty(),
                vms,
                erases: erasure.into_volumes(),
                diff: diff(records, mark),
                outcome,
            })
        },
    )
}

fn planned_vm(records: &Records, vm: &Resource, verdicts: Option<&HashMap<Id, Verdict>>) -> PlannedVm {
    let node = vm.node.and_then(|node| records.node(node)).map(|node| node.name.clone());
    // A VM that stays as it is was not judged.
    let staying = || Verdict {
        feasible: Arc::new(node.iter().cloned().collect()),
        rejected: Arc::new(BTreeMap::new()),
    };
    let verdict = verdicts.map(|verdicts| verdicts.get(&vm.id).cloned().unwrap_or_else(staying));
    let Verdict { feasible, rejected } = verdict.unwrap_or_default();
    PlannedVm {
        name: vm.name.clone(),
        project: vm.project().clone(),
        node,
        feasible,
        rejected,
        lost: None,
        reason: String::new(),
    }
}

/// Plans `requests` first, and then the loss of a node. `placed` says that every running VM would restart.
pub fn plan_loss(
    records: &mut Records,
    backlog: &Backlog,
    project: &ProjectName,
    requests: &[Request],
    options: &LossOptions,
    context: &mut Context<'_>,
) -> Result<Plan, ApiError> {
    rehearse(
        records,
        backlog,
        (project, requests, Unlisted::Mention),
        DryRun::default(),
        context,
        |records, _, dry_run, _| {
            let mut nodes = match &options.node {
                Some(name) => vec![records.need_node(name)?],
                None => records.nodes().collect(),
            };
            nodes.sort_by_cached_key(|node| node.name.natural_order());
            // With every node's verdict, the loss of each would grow with the square of the cluster.
            let with_verdicts = !options.brief && options.node.is_some();
            let vms = nodes.iter().flat_map(|node| loss_of(records, node, with_verdicts)).collect();
            let mut plan = Plan { vms, ..Plan::default() };
            plan.outcome.waiting =
                [dry_run.refusals, why_waiting(records, project, requests, "would wait")].concat();
            plan.placed = plan.outcome.waiting.is_empty() && plan.vms.iter().all(|vm| vm.node.is_some());
            plan.outcome
                .notes
                .extend(nodes.iter().filter_map(|node| crate::control_plane::on_loss_of(records, node)));
            Ok(plan)
        },
    )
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
    let mut records = Records::new(Settings { strategy, ..settings });
    let mut backlog = Backlog::default();
    let project = ProjectName::DEFAULT;
    let resources = nodes.iter().chain(requests).flat_map(|request| &request.resources);
    let specs: Vec<_> = resources.filter_map(|resource| resource.spec.as_ref()).collect();
    let mut dry_run = DryRun { imagined: Some(facts_for(&specs)), ..DryRun::default() };
    let mut placer = Placer { records: &mut records, backlog: &mut backlog, dry_run: Some(&mut dry_run) };

    let has_type = |r#type| specs.iter().any(|spec| spec.as_ref().r#type() == r#type);
    if has_type(Type::SharedVolume) && !has_type(Type::Share) {
        let share =
            RequestFile::parse(ASSUMED_SHARE.as_bytes()).map(|file| file.requests).unwrap_or_default();
        apply(&mut placer, project, &share, false, &mut context).map_err(OfflineError::Requests)?;
    }
    // One file may serve as both.
    let mut scene = nodes.to_vec();
    let mut planned = requests.to_vec();
    for request in scene.iter_mut().filter(|own| requests.contains(own)) {
        request.resources.clear();
    }
    for request in planned.iter_mut().filter(|own| nodes.contains(own)) {
        request.nodes.clear();
    }
    apply(&mut placer, project, &scene, false, &mut context).map_err(OfflineError::Nodes)?;
    let left_out = why_waiting(&records, project, &scene, "of the nodes' file is not placed");
    let plan = match loss {
        Some(loss) => plan_loss(&mut records, &backlog, project, &planned, loss, &mut context),
        None => {
            plan(&mut records, &backlog, project, &planned, PlanOptions { prune: false, brief }, &mut context)
        }
    };
    let mut plan = plan.map_err(OfflineError::Requests)?;
    plan.outcome.notes.extend(left_out);
    Ok(plan)
}

/// An imagined node can do everything, and has every image and bridge that is asked for.
fn facts_for(specs: &[&StatedSpec]) -> Facts {
    let mut facts = Facts {
        capacity: PLENTY,
        capabilities: Capabilities::all(),
        uefi: true,
        secure_boot: true,
        tpm: true,
        uplink: Some("uplink".to_owned()),
        address: Some(Ipv4Addr::UNSPECIFIED.into()),
        ..Facts::default()
    };
    for spec in specs {
        if let Spec::Volume(kinds::Volume { image: Some(Image::Named(image)), .. }) = spec {
            facts.images.insert(image.clone());
        }
        if let Spec::Vm(vm) = spec {
            facts.images.extend(vm.hardware.cdroms.iter().filter_map(Image::file_name));
            facts.devices.extend(vm.hardware.devices.keys().map(|class| (class.clone(), u32::MAX)));
        }
        if let Spec::Network(kinds::Network { segment: Segment::Flat(bridge), .. }) = spec {
            facts.bridges.insert(bridge.clone());
        }
    }
    facts
}
