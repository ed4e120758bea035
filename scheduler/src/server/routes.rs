//! Every route, with who may use it and what it takes and gives. The router and the OpenAPI document both follow this.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::{Method, StatusCode, header};
use axum::middleware::from_fn;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Extension, Router};
use hostler_api::wire::{self, Collection, ErrorCode, Outcome, Role, View};
use hostler_model::kinds::Kind;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::access::{Access, guard_route};
use super::connection::finish_reading;
use super::{
    PROBLEM, Refusal, Service, backup, calls, control_plane, isos, lists, node, observer, operator, people,
    sign_in, vm, vm_backups, watch,
};
use crate::authorize::Caller;

const VIEWER: Access = Access::Role(Role::Viewer);
const CONSOLE: Access = Access::Role(Role::Console);
const OPERATOR: Access = Access::Role(Role::Operator);
const ADMIN: Access = Access::Role(Role::Admin);

const CLUSTER_VIEWER: Access = Access::Unconfined(Role::Viewer);
const CLUSTER_OPERATOR: Access = Access::Unconfined(Role::Operator);

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub(super) enum Content {
    Json(Describe),
    /// A request file.
    File {
        is_required: bool,
    },
    Text(&'static str),
    /// One JSON value on each line, for as long as the connection lasts.
    Lines(Describe),
    /// The connection leaves HTTP.
    Stream,
}

pub(super) struct Route {
    pub method: Method,
    pub path: String,
    pub access: Access,
    pub summary: String,
    pub query: Option<Describe>,
    pub body: Option<Content>,
    /// `None` for what only agents speak, which the document leaves out.
    pub reply: Option<Content>,
    handler: MethodRouter<Arc<Service>>,
}

fn route<T: 'static>(
    line: &str,
    access: Access,
    handler: impl Handler<T, Arc<Service>>,
    summary: &str,
) -> Route {
    let (method, path) = line.split_once(' ').unwrap_or_default();
    let method: Method = method.parse().unwrap_or_default();
    let handler = on(MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET), handler);
    Route {
        method,
        path: path.to_owned(),
        access,
        summary: summary.to_owned(),
        query: None,
        body: None,
        reply: None,
        handler,
    }
}

impl Route {
    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(Content::Json(SchemaGenerator::subschema_for::<T>)), ..self }
    }

    fn takes_file(self, is_required: bool) -> Self {
        Self { body: Some(Content::File { is_required }), ..self }
    }

    fn gives<T: JsonSchema>(self) -> Self {
        self.answers(Content::Json(SchemaGenerator::subschema_for::<T>))
    }

    fn answers(self, reply: Content) -> Self {
        Self { reply: Some(reply), ..self }
    }
}

#[rustfmt::skip]
pub(super) fn all() -> Vec<Route> {
    let (text, metrics) = (Content::Text("text/plain"), Content::Text("application/openmetrics-text"));
    let mut routes = vec![
        route("POST /v1/requests", OPERATOR, operator::apply, "Apply a request file. Only an admin's may change a node, a project, a share, a repository or a flat network")
            .query::<wire::ApplyOptions>().takes_file(true).gives::<Outcome>(),
        route("POST /v1/plans", OPERATOR, operator::plan, "Say what applying a request file would do")
            .query::<wire::PlanOptions>().takes_file(true).gives::<wire::Plan>(),
        route("POST /v1/edit-plans", OPERATOR, operator::plan_edit, "Say what changing one resource by a JSON merge patch would do")
            .takes::<wire::PlannedEdit>().gives::<wire::Plan>(),
        route("POST /v1/losses", CLUSTER_OPERATOR, operator::plan_loss, "Say what losing a node would do")
            .query::<wire::LossOptions>().takes_file(false).gives::<wire::Plan>(),
        route("GET /v1/firewall-check", VIEWER, observer::check_firewalls, "Say whether a connection would pass the firewalls, and by which rule")
            .query::<wire::FirewallQuestion>().gives::<wire::FirewallAnswer>(),
        route("POST /v1/deletions", OPERATOR, operator::delete, "Delete resources or requests")
            .takes::<wire::Deletion>().gives::<Outcome>(),
        route("GET /v1/trash", VIEWER, operator::trash, "List the deleted volumes that are still kept, oldest first")
            .gives::<Vec<wire::TrashView>>(),
        route("POST /v1/undeletions", OPERATOR, operator::undelete, "Bring a volume back from the trash")
            .takes::<wire::Undeletion>().gives::<Outcome>(),
        route("POST /v1/migrations", OPERATOR, operator::migrate, "Move a VM or a file volume")
            .takes::<wire::Migration>().gives::<Outcome>(),
        route("POST /v1/cancellations", OPERATOR, operator::cancel, "Call off a migration")
            .takes::<wire::Cancellation>().gives::<Outcome>(),
        route("POST /v1/adoptions", ADMIN, super::adoption::adopt, "Begin to take over a libvirt domain")
            .takes::<wire::NewAdoption>().gives::<wire::AdoptionBegun>(),
        route("POST /v1/drains", ADMIN, operator::drain, "Cordon a node, and empty it")
            .takes::<wire::DrainRequest>().gives::<Outcome>(),
        route("POST /v1/rebalances", ADMIN, operator::rebalance, "Begin the moves that even out the nodes' load")
            .takes::<wire::RebalanceRequest>().gives::<Outcome>(),
        route("POST /v1/promotions", ADMIN, control_plane::promote, "Begin to make nodes into schedulers")
            .takes::<wire::ChosenNodes>().gives::<Outcome>(),
        route("POST /v1/demotions", ADMIN, control_plane::demote, "Begin to take the schedulers off nodes")
            .takes::<wire::ChosenNodes>().gives::<Outcome>(),
        route("GET /v1/control-plane", CLUSTER_VIEWER, control_plane::show, "Show the schedulers on nodes, and whether the cluster survives the loss of each")
            .gives::<wire::ControlPlaneView>(),
        route("PATCH /v1/nodes", ADMIN, operator::edit_nodes, "Label, taint or cordon nodes")
            .takes::<wire::NodeEdit>().gives::<Outcome>(),
        route("POST /v1/nodes/{name}/host", ADMIN, operator::rehost, "Give a node to the second host that has its state folder")
            .gives::<Outcome>(),
        route("DELETE /v1/nodes/{name}", ADMIN, operator::remove_node, "Remove a node")
            .query::<wire::RemovalOptions>().gives::<Outcome>(),

        route("GET /v1/nodes/{name}/isos/{file}/upload", ADMIN, isos::upload, "Send an ISO to a node's image folder").answers(Content::Stream),
        route("DELETE /v1/nodes/{name}/isos/{file}", ADMIN, isos::delete, "Delete an ISO from a node's image folders").gives::<Outcome>(),
        route("POST /v1/vms/{name}/power", CONSOLE, vm::power, "Start, stop, restart, pause or resume a VM")
            .takes::<wire::PowerChange>().gives::<Outcome>(),
        route("POST /v1/vms/{name}/upgrade", OPERATOR, vm::upgrade, "Give a VM the hardware of a new one, from its next start")
            .gives::<Outcome>(),
        route("POST /v1/vms/{name}/clone", OPERATOR, vm::clone, "Make new VMs with copies of a VM's disks")
            .takes::<wire::NewClone>().gives::<Outcome>(),
        route("POST /v1/vms/{name}/exec", OPERATOR, vm::exec, "Run a command in a VM through its guest's agent, and wait for it")
            .takes::<wire::Exec>().gives::<wire::ExecResult>(),
        route("GET /v1/vms/{name}/usage", VIEWER, vm::history, "List what a VM has used on its node in the last hour, oldest first")
            .gives::<Vec<wire::UsageSample>>(),
        route("GET /v1/vms/{name}/snapshots", VIEWER, vm::snapshots, "List a VM's snapshots, oldest first")
            .gives::<Vec<wire::SnapshotView>>(),
        route("POST /v1/vms/{name}/snapshots", OPERATOR, vm::take_snapshot, "Begin a snapshot of all a VM's volumes")
            .takes::<wire::NewSnapshot>().gives::<wire::SnapshotView>(),
        route("POST /v1/vms/{name}/snapshots/{snapshot}/revert", OPERATOR, vm::revert, "Begin a revert to a snapshot")
            .query::<wire::RevertOptions>().gives::<Outcome>(),
        route("DELETE /v1/vms/{name}/snapshots/{snapshot}", OPERATOR, vm::delete_snapshot, "Begin to delete a snapshot")
            .gives::<Outcome>(),
        route("GET /v1/vms/{name}/console", CONSOLE, vm::console, "Open a VM's serial port").answers(Content::Stream),
        route("GET /v1/vms/{name}/vnc", CONSOLE, vm::vnc, "Reach a VM's VNC server").answers(Content::Stream),
        route("GET /v1/vms/{name}/logs", CONSOLE, vm::logs, "Read a VM's serial log")
            .query::<wire::LogOptions>().answers(Content::Stream),
        route("GET /v1/vms/{name}/tunnel", OPERATOR, vm::tunnel, "Reach a TCP port of a VM on a NAT network, through its node")
            .query::<wire::TunnelOptions>().answers(Content::Stream),
        route("GET /v1/volumes/{name}/export", OPERATOR, vm::export, "Fetch a volume's qcow2 file")
            .query::<wire::ExportOptions>().answers(Content::Stream),
        route("POST /v1/volumes/{name}/move", OPERATOR, vm::move_volume, "Begin to move a volume to a share, or to its node's own disk")
            .takes::<wire::VolumeMove>().gives::<Outcome>(),
        route("GET /v1/volumes/{name}/import", OPERATOR, vm::import, "Send the image that a volume waits for").answers(Content::Stream),

        route("GET /v1/backups", VIEWER, vm_backups::list, "List the backups of VMs, oldest first. A node reads them from each repository")
            .query::<wire::BackupQuery>().gives::<Vec<wire::BackupView>>(),
        route("POST /v1/backups", OPERATOR, vm_backups::create, "Begin to back up VMs").takes::<wire::NewBackups>().gives::<Outcome>(),
        route("DELETE /v1/backups/{id}", OPERATOR, vm_backups::delete, "Begin to delete a backup")
            .query::<wire::InRepository>().gives::<Outcome>(),
        route("POST /v1/backup-restores", OPERATOR, vm_backups::restore, "Begin to restore a VM or a volume from a backup")
            .takes::<wire::BackupRestore>().gives::<wire::RestoreBegun>(),
        route("POST /v1/verifications", OPERATOR, vm_backups::verify, "Begin to read backups back")
            .takes::<wire::Verification>().gives::<Outcome>(),
        route("POST /v1/prunes", CLUSTER_OPERATOR, vm_backups::prune, "Begin to free the room that no backup uses")
            .takes::<wire::InRepository>().gives::<Outcome>(),
        route("GET /v1/jobs", VIEWER, vm_backups::jobs, "List the jobs in repositories").gives::<Vec<wire::JobView>>(),
        route("DELETE /v1/jobs/{id}", OPERATOR, vm_backups::cancel, "Cancel a job").gives::<Outcome>(),

        route("GET /v1/tokens", ADMIN, people::tokens, "List join tokens").query::<wire::PageOptions>().gives::<Vec<wire::TokenView>>(),
        route("POST /v1/tokens", ADMIN, people::create_token, "Create a join token").takes::<wire::NewToken>().gives::<wire::IssuedToken>(),
        route("DELETE /v1/tokens/{id}", ADMIN, people::revoke_token, "Revoke a join token").gives::<Outcome>(),
        route("GET /v1/users", ADMIN, people::users, "List users").query::<wire::PageOptions>().gives::<Vec<wire::UserView>>(),
        route("POST /v1/users", ADMIN, people::create_user, "Create a user").takes::<wire::NewUser>().gives::<wire::IssuedUser>(),
        route("POST /v1/users/{name}/confirm", ADMIN, people::confirm_user, "Let in a suspended user").gives::<Outcome>(),
        route("DELETE /v1/users/{name}", ADMIN, people::revoke_user, "Revoke a user").gives::<Outcome>(),

        route("POST /v1/invitations", ADMIN, people::invite, "Make a link with which a user sets a password")
            .takes::<wire::NewInvitation>().gives::<wire::IssuedInvitation>(),
        route("GET /v1/sign-in", Access::Anyone, sign_in::methods, "Say how people can sign in").gives::<wire::SignInMethods>(),
        route("POST /v1/provider-redirects", Access::Anyone, sign_in::redirect, "Say where a browser goes to sign in at the OpenID provider")
            .gives::<wire::ProviderRedirect>(),
        route("POST /v1/sessions", Access::Anyone, sign_in::begin_session, "Sign in").takes::<wire::SignIn>().gives::<wire::IssuedSession>(),
        route("DELETE /v1/session", VIEWER, sign_in::end_session, "End the session that makes this call").gives::<Outcome>(),
        route("GET /v1/api-tokens", ADMIN, people::api_tokens, "List API tokens").gives::<Vec<wire::ApiTokenView>>(),
        route("POST /v1/api-tokens", ADMIN, people::create_api_token, "Create an API token for a user")
            .takes::<wire::NewApiToken>().gives::<wire::IssuedApiToken>(),
        route("DELETE /v1/api-tokens/{id}", ADMIN, people::revoke_api_token, "Revoke an API token").gives::<Outcome>(),
        route("GET /v1/backup", ADMIN, backup::backup, "Fetch a backup, which holds the cluster's keys").answers(Content::Text(backup::MEDIA_TYPE)),
        route("GET /v1/restore", CLUSTER_VIEWER, backup::status, "Show how the last restore stands").gives::<wire::RestoreView>(),
        route("POST /v1/restore", ADMIN, backup::proceed, "Settle a restore without the nodes that have not reported").gives::<wire::RestoreView>(),

        route("POST /v1/progress", VIEWER, observer::progress, "Wait up to 20 s for any change, and show these resources and jobs")
            .takes::<wire::ProgressQuery>().gives::<wire::Progress>(),
        route("GET /v1/watch", VIEWER, watch::watch, "Stream all that exists, and then each change")
            .query::<wire::WatchOptions>().answers(Content::Lines(SchemaGenerator::subschema_for::<wire::WatchEvent>)),
        route("GET /v1/usage/vms", VIEWER, |state, who, uri| lists::usage(state, who, Collection::Resources(Kind::Vm), uri), "List what the running VMs use")
            .query::<wire::ListOptions>().gives::<Vec<wire::UsageView>>(),
        route("GET /v1/usage/nodes", CLUSTER_VIEWER, |state, who, uri| lists::usage(state, who, Collection::Nodes, uri), "List what the nodes use")
            .query::<wire::ListOptions>().gives::<Vec<wire::UsageView>>(),
        route("GET /v1/snapshots", VIEWER, lists::snapshots, "List the snapshots of all VMs. A page counts VMs")
            .query::<wire::ListOptions>().gives::<Vec<wire::SnapshotView>>(),
        route("GET /v1/requests/{name}/file", VIEWER, observer::export, "Write a request as a file, with its secrets as parameters")
            .gives::<serde_json::Value>(),
        route("GET /v1/whoami", VIEWER, observer::whoami, "Show who the caller is, and the scheduler's release").gives::<wire::CallerView>(),
        route("GET /v1/events", VIEWER, observer::events, "List events, oldest first").query::<wire::EventOptions>().gives::<Vec<wire::EventView>>(),
        route("GET /v1/openapi.json", VIEWER, observer::openapi, "This document").gives::<serde_json::Value>(),
        route("GET /v1/metrics", VIEWER, observer::metrics, "The metrics").answers(metrics),
        route("GET /metrics", VIEWER, observer::metrics, "The metrics, where Prometheus looks for them").answers(metrics),
        route("GET /healthz", Access::Anyone, observer::health, "Whether the scheduler runs").answers(text),
        route("GET /readyz", Access::Anyone, observer::readiness, "Whether it can store a change").answers(text),
        route("GET /v1/leader", Access::Anyone, observer::leader, "Whether it is the scheduler that leads").answers(text),

        route("POST /v1/join", Access::Anyone, node::join, ""),
        route("GET /v1/nodes/{name}/assignment", Access::Node, node::assignment, ""),
        route("POST /v1/nodes/{name}/heartbeat", Access::Node, node::heartbeat, ""),
        route("POST /v1/nodes/{name}/holdings", Access::Node, node::holdings, ""),
        route("POST /v1/nodes/{name}/membership", Access::Node, control_plane::membership, ""),
        route("GET /v1/nodes/{name}/status", Access::Node, node::status, ""),
        route("GET /v1/nodes/{name}/calls/{number}", Access::Node, calls::answer, ""),
        route("GET /v1/nodes/{name}/jobs/{id}/backup", Access::Node, vm_backups::sealed_backup, ""),
        route("POST /v1/nodes/{name}/certificate", Access::ExpiredNode, node::renew, ""),
    ];
    for kind in Collection::all() {
        let plural = kind.plural();
        let list = route(&format!("GET /v1/{plural}"), VIEWER, move |state, who, uri| lists::list(state, who, kind, uri), &format!("List {plural}"));
        let one = route(&format!("GET /v1/{plural}/{{name}}"), VIEWER, move |state, who, name| observer::get(state, who, kind, name), &format!("Show one {kind}, by its name or id"));
        routes.extend([list.query::<wire::ListOptions>().gives::<Vec<View>>(), one.gives::<View>()]);
    }
    for &kind in Kind::ALL {
        let line = format!("PATCH /v1/{}/{{name}}", kind.plural());
        let access = if kind.is_of_cluster() { ADMIN } else { OPERATOR };
        let summary = format!("Change one {kind} by a JSON merge patch of its `labels` and its spec's fields");
        let edit = route(&line, access, move |state, who, name, body| operator::edit(state, who, kind, name, body), &summary);
        routes.push(edit.takes::<serde_json::Map<String, serde_json::Value>>().gives::<Outcome>());
    }
    routes
}

pub fn router(service: Arc<Service>) -> Router {
    let guard = |access| {
        let service = service.clone();
        from_fn(move |request, next| guard_route(access, service.clone(), request, next))
    };
    let no_route = async || Refusal::new(ErrorCode::NotFound, "there is no such route; see /v1/openapi.json");
    let router = all().into_iter().fold(Router::new(), |router, route| {
        router.route(&route.path, route.handler.route_layer(guard(route.access)))
    });
    // The two middlewares share one layer, since axum clones each layer for every request.
    let around = from_fn(async |request, next| as_problem(finish_reading(request, next).await));
    router.fallback(no_route.layer(guard(VIEWER))).layer(around).with_state(service)
}

/// The routes that `metrics_listen` serves.
pub fn plain_router(service: Arc<Service>) -> Router {
    let anyone = Extension(Caller::with_role("metrics_listen", Role::Viewer));
    let router = Router::new().route("/metrics", get(observer::metrics).layer(anyone));
    router
        .route("/healthz", get(observer::health))
        .route("/readyz", get(observer::readiness))
        .with_state(service)
}

/// Gives the framework's own refusals the same body as Hostler's.
fn as_problem(response: Response) -> Response {
    if !response.status().is_client_error()
        || response.headers().get(header::CONTENT_TYPE).is_some_and(|own| own == PROBLEM)
    {
        return response;
    }
    let refusal = match response.status() {
        StatusCode::METHOD_NOT_ALLOWED => {
            Refusal::new(ErrorCode::MethodNotAllowed, "this route does not take that method")
        }
        _ => Refusal::new(ErrorCode::Invalid, "the path cannot be read"),
    };
    (response.headers().get(header::ALLOW).map(|allowed| [(header::ALLOW, allowed.clone())]), refusal)
        .into_response()
}
