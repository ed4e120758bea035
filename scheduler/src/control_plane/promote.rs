//! An admin's changes to the members, and the rules that keep their quorum.

use std::collections::BTreeSet;

use hostler_api::wire::{Action, ApiError, Change, Collection, ErrorCode, Outcome};
use hostler_model::capability::Capability;
use hostler_model::node::Condition;
use hostler_model::problem::list;
use hostler_model::value::{Id, ProjectName, Reference};
use rand::RngExt;

use super::{edit, is_member};
use crate::config::Config;
use crate::context::Context;
use crate::records::{ControlPlane, Health, Key, Member, MemberStage, Node, Records, keep_a_leader};

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

fn chosen<'a>(records: &'a Records, names: &[Reference]) -> Result<Vec<&'a Node>, ApiError> {
    if names.is_empty() {
        return Err(ApiError::new(ErrorCode::Invalid, "no node is chosen; name one"));
    }
    let mut nodes = names.iter().map(|name| records.need_node(name)).collect::<Result<Vec<_>, _>>()?;
    let mut seen = BTreeSet::new();
    nodes.retain(|node| seen.insert(node.id));
    Ok(nodes)
}

fn change(node: &Node, is_changed: bool) -> Change {
    Change {
        kind: Collection::Nodes,
        id: Some(node.id),
        name: node.name.clone(),
        project: ProjectName::default(),
        action: if is_changed { Action::Updated } else { Action::Unchanged },
    }
}

/// `config` is what the leader runs with.
pub fn promote(
    records: &mut Records,
    names: &[Reference],
    config: &Config,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    config.check_for_members().map_err(refused)?;
    let nodes = chosen(records, names)?;
    let mut plane = match records.control_plane() {
        Some(plane) => plane.clone(),
        None => first_plane(records, config, context)?,
    };
    let mut changes = Vec::new();
    for node in nodes {
        match plane.member(node.id) {
            Some(member) if member.is_leaving => {
                return Err(refused(format!("{} is being demoted; wait for that", node.name)));
            }
            Some(_) => {}
            None => plane.members.push(new_member(node, &plane.members, config, context)?),
        }
        changes.push(change(node, !is_member(records, node.id)));
    }
    if records.control_plane() != Some(&plane) {
        check_growth(&plane)?;
        records.put(plane);
    }
    Ok(Outcome { changes, ..Outcome::default() })
}

fn check_growth(plane: &ControlPlane) -> Result<(), ApiError> {
    let count = plane.staying().count();
    if count != 3 && count != 5 {
        let names = list(plane.staying().map(|member| &member.name));
        return Err(refused(format!(
            "that would make {count} scheduler{} ({names}); name nodes that make three or five, since an even number survives no more losses than one fewer",
            if count == 1 { "" } else { "s" }
        )));
    }
    match plane.staying().find(|member| member.stage == MemberStage::Serving && !member.health.is_etcd_up) {
        Some(Member { name, .. }) => Err(refused(format!(
            "etcd takes no new member while that of {name} is down; mend it, or run `hostler node demote {name}` first"
        ))),
        None => Ok(()),
    }
}

fn first_plane(
    records: &Records,
    config: &Config,
    context: &mut Context<'_>,
) -> Result<ControlPlane, ApiError> {
    let Some(first) = records.nodes().find(|node| records.is_sole_scheduler(node)) else {
        return Err(refused(
            "the scheduler's host has to be a node; run `hostler init --dedicated` there first",
        ));
    };
    Ok(ControlPlane {
        members: vec![new_member(first, &[], config, context)?],
        leader: first.id,
        is_in_etcd: false,
        settings: config.text.clone(),
        port: config.listen.port(),
        runs_console: false,
    })
}

fn new_member(
    node: &Node,
    others: &[Member],
    config: &Config,
    context: &mut Context<'_>,
) -> Result<Member, ApiError> {
    let unfit = |why: &str| refused(format!("{} cannot be promoted: {why}", node.name));
    if node.condition == Condition::Unreachable {
        return Err(unfit("it is unreachable"));
    }
    if !node.facts.capabilities.contains(Capability::Promotion) {
        return Err(unfit(&Capability::Promotion.lack()));
    }
    let address =
        node.facts.address.ok_or_else(|| unfit("it has no address; set `address` in its agent.toml"))?;
    if address.is_ipv6() && config.listen.is_ipv4() {
        return Err(unfit("its address is IPv6; set `listen = \"[::]:7443\"` in scheduler.toml"));
    }
    if let Some(other) = others.iter().find(|other| other.address == address) {
        return Err(unfit(&format!("{} has its address, {address}", other.name)));
    }
    Ok(Member {
        node: node.id,
        name: node.name.clone(),
        address,
        tenure: Id::from_random(context.random.random()),
        stage: MemberStage::Preparing,
        is_leaving: false,
        health: Health::default(),
        fault: None,
        refusal: None,
    })
}

pub fn demote(records: &mut Records, names: &[Reference]) -> Result<Outcome, ApiError> {
    let nodes = chosen(records, names)?;
    if let Some(only) = nodes
        .iter()
        .find(|node| records.is_sole_scheduler(node))
        .filter(|_| records.control_plane().is_none())
    {
        return Err(refused(format!("{} runs the only scheduler; promote two other nodes first", only.name)));
    }
    let changes = nodes.iter().map(|node| change(node, is_member(records, node.id))).collect();
    let leaving: Vec<_> = nodes.iter().map(|node| node.id).filter(|node| is_member(records, *node)).collect();
    let notes = release(records, &leaving).map_err(refused)?;
    Ok(Outcome { changes, notes, ..Outcome::default() })
}

/// Begins to take members out. Returns what the admin should know.
fn release(records: &mut Records, leaving: &[Id]) -> Result<Vec<String>, String> {
    let Some(plane) = records.control_plane().filter(|_| !leaving.is_empty()) else { return Ok(Vec::new()) };
    if !plane.is_in_etcd {
        records.remove(Key::ControlPlane);
        return Ok(vec![
            "The store had not moved to etcd yet, so the whole promotion is called off.".to_owned(),
        ]);
    }
    let left: Vec<_> = plane.staying().filter(|member| !leaving.contains(&member.node)).collect();
    if left.is_empty() {
        return Err("no scheduler would be left; keep one".to_owned());
    }
    if !keep_a_leader(left.iter().copied(), |_| false) {
        let down = list(left.iter().filter(|member| !member.can_lead()).map(|member| &member.name));
        return Err(format!(
            "the members that would be left have no quorum or no scheduler without {down}; mend or demote those that are down first"
        ));
    }
    let notes = match left.len() {
        1 => vec![format!(
            "{} is left as the only scheduler, and its store moves back to SQLite.",
            left[0].name
        )],
        2 => vec![
            "Two schedulers survive the loss of neither. Promote a third node, or demote one more."
                .to_owned(),
        ],
        _ => Vec::new(),
    };
    edit(records, |plane| {
        plane.members.iter_mut().for_each(|member| member.is_leaving |= leaving.contains(&member.node))
    });
    Ok(notes)
}

/// A member that is heard has to be demoted first, since only its agent can erase its copy of the store.
pub fn release_removed(records: &mut Records, id: Id) -> Result<(), String> {
    match records.node(id).filter(|_| is_member(records, id)) {
        Some(node) if !node.is_silent() => {
            Err(format!("{0} runs a scheduler; run `hostler node demote {0}` first", node.name))
        }
        Some(_) => release(records, &[id]).map(drop),
        None => Ok(()),
    }
}

/// What `plan --lose` says of a node that has a part in the control plane.
pub fn on_loss_of(records: &Records, node: &Node) -> Option<String> {
    match (records.is_vital(node), is_member(records, node.id)) {
        (true, _) => Some(format!("The control plane does not survive the loss of {}.", node.name)),
        (false, true) => Some(format!("The control plane survives the loss of {}.", node.name)),
        (false, false) => None,
    }
}

/// What to tell whoever has joined the third node of a cluster with one scheduler.
pub fn promotion_hint(records: &Records) -> Option<String> {
    if records.node_count() != 3 || records.control_plane().is_some() {
        return None;
    }
    let first = &records.nodes().find(|node| records.is_sole_scheduler(node))?.name;
    let others: BTreeSet<_> =
        records.nodes().map(|node| node.name.as_str()).filter(|name| *name != first.as_str()).collect();
    Some(format!(
        "no VM fails over while {first} is down, since it runs the only scheduler; to survive the loss of any host, \
         install etcd-server on all three, and run `hostler node promote {}` on {first}",
        Vec::from_iter(others).join(" ")
    ))
}
