//! An operator's own migrations, and calling one off.

use hostler_api::wire::{ApiError, Cancellation, ErrorCode, Migration, Outcome};
use hostler_model::kinds::Kind;
use hostler_model::value::{ProjectName, Reference};
use hostler_placement::Departure;

use super::group::same_host_group;
use super::is_split_from_group;
use super::route::{RouteOptions, find_routes, outcome_of, planned_moves, take_route};
use super::stages::{call_off, forget_move_failure};
use crate::records::{Cause, Move, Node, Records, Resource};

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

fn need_subject<'a>(
    records: &'a Records,
    project: &ProjectName,
    kind: Kind,
    name: &Reference,
) -> Result<(&'a Resource, &'a Node), ApiError> {
    if !matches!(kind, Kind::Vm | Kind::Volume) {
        return Err(ApiError::new(
            ErrorCode::Invalid,
            format!("a {kind} does not move; name a VM or a volume"),
        ));
    }
    let subject = records.need(project, kind, name)?;
    match (subject.node.and_then(|node| records.node(node)), records.users_of(subject.id).next()) {
        _ if subject.deleting => Err(refused(format!("{subject} is being deleted"))),
        (_, Some(vm)) => Err(refused(format!("{subject} goes where {vm} goes; migrate that"))),
        _ if !subject.is_local() => Err(refused(format!("{subject} is on a share, and on no one node"))),
        (None, _) => Err(refused(format!("{subject} is not on a node yet; see `hostler get {kind}s`"))),
        (Some(node), None) => Ok((subject, node)),
    }
}

pub fn migrate(records: &mut Records, project: &ProjectName, order: &Migration) -> Result<Outcome, ApiError> {
    let (subject, from) = need_subject(records, project, order.kind, &order.name)?;
    let to =
        order.to.as_ref().map(|name| records.need_node_for(project, name)).transpose()?.map(|node| node.id);
    if let Some(migration) = records.migration_of(subject) {
        if migration.cause == Cause::Failover || to.is_some_and(|to| to != migration.to) {
            return Err(refused(format!(
                "{subject} is on its way to another node; wait, or call that off with --cancel"
            )));
        }
        return Ok(outcome_of(records, &group_migrations(records, subject)));
    }
    if to == Some(from.id) {
        return Ok(Outcome {
            notes: vec![format!("{subject} is on {} already", from.name)],
            ..Outcome::default()
        });
    }
    if from.is_silent() {
        return Err(refused(format!(
            "{subject} is on {}, which is unreachable; `hostler describe` says whether it can fail over",
            from.name
        )));
    }
    let departure = Departure { from: from.id, to, avoids: None, is_failover: false };
    let routes = find_routes(records, &[subject.id], departure, RouteOptions::default());
    if let Some(why) = routes.iter().find_map(|route| route.to.as_ref().err()) {
        return Err(refused(format!("{subject} cannot move: {why}")));
    }
    let moves = planned_moves(records, &routes);
    for planned in moves.iter() {
        forget_move_failure(records, planned.id);
    }
    for route in routes.iter() {
        take_route(records, route, Cause::Operator, order.bandwidth);
    }
    Ok(Outcome { moves, ..Outcome::default() })
}

pub fn cancel(
    records: &mut Records,
    project: &ProjectName,
    cancellation: &Cancellation,
) -> Result<Outcome, ApiError> {
    let (subject, from) = need_subject(records, project, cancellation.kind, &cancellation.name)?;
    let remedy = match records.migration_of(subject).map(|migration| migration.cause) {
        None => return Err(refused(format!("{subject} is not on its way anywhere"))),
        _ if is_split_from_group(records, subject) => {
            "it has to follow what same_host binds it to".to_owned()
        }
        Some(Cause::Drain) => format!("end the drain with `hostler node uncordon {}`", from.name),
        Some(Cause::Eviction | Cause::Failover) => {
            format!("the taints of {} are what moves it", from.name)
        }
        Some(Cause::Operator | Cause::Reunion | Cause::Rebalance) => {
            let migrations = group_migrations(records, subject);
            let outcome = outcome_of(records, &migrations);
            for migration in migrations.iter() {
                call_off(records, migration, "it was cancelled");
            }
            return Ok(outcome);
        }
    };
    Err(refused(format!("the move of {subject} would only begin again; {remedy}")))
}

fn group_migrations(records: &Records, subject: &Resource) -> Vec<Move> {
    same_host_group(records, subject)
        .into_iter()
        .filter_map(|group_member| records.migration_of(group_member).cloned())
        .collect()
}
