//! An operator's own migrations, and calling one off.

use hostler_api::wire::{ApiError, Cancellation, ErrorCode, Migration, Outcome};
use hostler_model::resource::Kind;
use hostler_model::value::Reference;

use super::route::Route;
use super::{Cause, Move};
use crate::placement::{Known, Origin};
use crate::state::{Cluster, Node, Resource};

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

impl Cluster {
    fn need_subject(&self, kind: Kind, name: &Reference) -> Result<(&Resource, &Node), ApiError> {
        if !matches!(kind, Kind::Vm | Kind::Volume) {
            return Err(ApiError::new(
                ErrorCode::Invalid,
                format!("a {kind} does not move; name a VM or a volume"),
            ));
        }
        let subject = self.need(kind, name)?;
        match (subject.node.and_then(|node| self.node(node)), self.users_of(subject.id).next()) {
            _ if subject.deleting => Err(refused(format!("{subject} is being deleted"))),
            (_, Some(vm)) => Err(refused(format!("{subject} goes where {vm} goes; migrate that"))),
            _ if !subject.is_local() => Err(refused(format!("{subject} is on a share, and on no one node"))),
            (None, _) => Err(refused(format!("{subject} is not on a node yet; see `hostler get {kind}s`"))),
            (Some(node), None) => Ok((subject, node)),
        }
    }

    pub(in crate::state) fn migrate(&mut self, order: &Migration) -> Result<Outcome, ApiError> {
        let (subject, from) = self.need_subject(order.kind, &order.name)?;
        let to = order.to.as_ref().map(|name| self.need_node(name)).transpose();
        let to = to.map_err(|why| ApiError::new(ErrorCode::NotFound, why))?.map(|node| node.id);
        if let Some(migration) = self.migration_of(subject) {
            if migration.cause == Cause::Failover || to.is_some_and(|to| to != migration.to) {
                return Err(refused(format!(
                    "{subject} is on its way to another node; wait, or call that off with --cancel"
                )));
            }
            return Ok(self.outcome_of(&self.group_migrations(subject)));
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
        let routes = self.route(
            &[subject.id],
            Origin { from: Known(from), to, shuns: None, is_failover: false },
            false,
        );
        if let Some(why) = routes.iter().find_map(|route| route.to.as_ref().err()) {
            return Err(refused(format!("{subject} cannot move: {why}")));
        }
        let moves = self.planned_moves(&routes);
        moves.iter().for_each(|planned| self.forget_move_failure(planned.id));
        routes.iter().for_each(|route| self.take(route, Cause::Operator, order.bandwidth));
        Ok(Outcome { moves, ..Outcome::default() })
    }

    pub(in crate::state) fn cancel(&mut self, cancellation: &Cancellation) -> Result<Outcome, ApiError> {
        let (subject, from) = self.need_subject(cancellation.kind, &cancellation.name)?;
        let remedy = match self.migration_of(subject).map(|migration| migration.cause) {
            None => return Err(refused(format!("{subject} is not on its way anywhere"))),
            _ if self.is_split_from_group(subject) => {
                "it has to follow what same_host binds it to".to_owned()
            }
            Some(Cause::Drain) => format!("end the drain with `hostler node uncordon {}`", from.name),
            Some(Cause::Eviction | Cause::Failover) => {
                format!("the taints of {} are what moves it", from.name)
            }
            Some(Cause::Operator | Cause::Reunion) => {
                let migrations = self.group_migrations(subject);
                let outcome = self.outcome_of(&migrations);
                migrations.iter().for_each(|migration| self.call_off(migration, "it was cancelled"));
                return Ok(outcome);
            }
        };
        Err(refused(format!("the move of {subject} would only begin again; {remedy}")))
    }

    fn group_migrations(&self, subject: &Resource) -> Vec<Move> {
        self.group(subject)
            .into_iter()
            .filter_map(|group_member| self.migration_of(group_member).cloned())
            .collect()
    }

    pub(super) fn outcome_of(&self, migrations: &[Move]) -> Outcome {
        let route = |migration: &Move| Route {
            subjects: vec![migration.subject],
            to: Ok(migration.to),
            verdict: Default::default(),
        };
        Outcome {
            moves: self.planned_moves(&migrations.iter().map(route).collect::<Vec<_>>()),
            ..Outcome::default()
        }
    }
}
