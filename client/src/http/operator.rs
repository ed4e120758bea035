//! The routes of operators.

use std::num::NonZeroU16;
use std::time::Duration;

use hostler_api::wire::{
    ApiTokenView, CallerView, FirewallAnswer, FirewallQuestion, IssuedApiToken, IssuedInvitation,
    IssuedSession, NewApiToken, NewInvitation, ProviderRedirect, SignIn, SignInMethods, TunnelOptions,
    UsageView,
};
use hostler_model::kinds::Kind;
use hostler_model::placement::Selector;
use hostler_model::value::Name;
use reqwest::Method;
use serde_json::{Map, Value};

use super::{Client, ClientError, Stream};
use hostler_api::wire::{
    AdoptionBegun, ApplyOptions, Cancellation, Collection, Deletion, DrainRequest, EventOptions, EventView,
    ExportOptions, IssuedToken, IssuedUser, ListOptions, LogOptions, LossOptions, Migration, NewAdoption,
    NewClone, NewSnapshot, NewToken, NewUser, NodeEdit, Outcome, Plan, PlanOptions, PowerChange, Progress,
    ProgressQuery, RemovalOptions, RestoreView, RevertOptions, SnapshotView, TokenView, TrashView,
    Undeletion, UserView, View, VolumeMove,
};

pub(super) const BACKUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);

fn selecting(selector: Option<&Selector>) -> ListOptions {
    let selector = selector.map(ToString::to_string).filter(|text| !text.is_empty());
    ListOptions { selector, ..ListOptions::default() }
}

impl Client {
    /// Applies a request file.
    pub async fn apply(&self, body: &str, options: &ApplyOptions) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["requests"], |http| http.query(options).body(body.to_owned())).await
    }

    pub async fn delete(&self, deletion: &Deletion) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["deletions"], |http| http.json(deletion)).await
    }

    pub async fn trash(&self) -> Result<Vec<TrashView>, ClientError> {
        self.call(Method::GET, &["trash"], |http| http).await
    }

    pub async fn undelete(&self, order: &Undeletion) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["undeletions"], |http| http.json(order)).await
    }

    pub async fn check_firewalls(&self, question: &FirewallQuestion) -> Result<FirewallAnswer, ClientError> {
        self.call(Method::GET, &["firewall-check"], |http| http.query(question)).await
    }

    pub async fn plan(&self, body: &str, options: PlanOptions) -> Result<Plan, ClientError> {
        self.call(Method::POST, &["plans"], |http| http.query(&options).body(body.to_owned())).await
    }

    pub async fn plan_loss(&self, body: &str, options: &LossOptions) -> Result<Plan, ClientError> {
        self.call(Method::POST, &["losses"], |http| http.query(options).body(body.to_owned())).await
    }

    pub async fn migrate(&self, migration: &Migration) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["migrations"], |http| http.json(migration)).await
    }

    pub async fn cancel(&self, cancellation: &Cancellation) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["cancellations"], |http| http.json(cancellation)).await
    }

    pub async fn drain(&self, drain: &DrainRequest) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["drains"], |http| http.json(drain)).await
    }

    pub async fn rebalance(
        &self,
        request: &hostler_api::wire::RebalanceRequest,
    ) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["rebalances"], |http| http.json(request)).await
    }

    pub async fn edit_nodes(&self, edit: &NodeEdit) -> Result<Outcome, ClientError> {
        self.call(Method::PATCH, &["nodes"], |http| http.json(edit)).await
    }

    pub async fn list(&self, collection: Collection) -> Result<Vec<View>, ClientError> {
        self.select(collection, None).await
    }

    pub async fn select(
        &self,
        collection: Collection,
        selector: Option<&Selector>,
    ) -> Result<Vec<View>, ClientError> {
        self.pages(&[&collection.plural()], &selecting(selector)).await
    }

    /// Finds one by its name or id.
    pub async fn get(&self, collection: Collection, name: &Name) -> Result<View, ClientError> {
        self.call(Method::GET, &[&collection.plural(), name.as_str()], |http| http).await
    }

    /// Changes one resource by a JSON merge patch.
    pub async fn edit(
        &self,
        kind: Kind,
        name: &Name,
        patch: &Map<String, Value>,
    ) -> Result<Outcome, ClientError> {
        self.call(Method::PATCH, &[kind.plural(), name.as_str()], |http| http.json(patch)).await
    }

    /// A request as a file would state it.
    pub async fn request_file(&self, request: &Name) -> Result<Value, ClientError> {
        self.call(Method::GET, &["requests", request.as_str(), "file"], |http| http).await
    }

    /// What VMs or nodes really use.
    pub async fn usage(
        &self,
        of: Collection,
        selector: Option<&Selector>,
    ) -> Result<Vec<UsageView>, ClientError> {
        self.pages(&["usage", &of.plural()], &selecting(selector)).await
    }

    /// The snapshots of the VMs that have these labels.
    pub async fn all_snapshots(&self, selector: Option<&Selector>) -> Result<Vec<SnapshotView>, ClientError> {
        self.pages(&["snapshots"], &selecting(selector)).await
    }

    pub async fn whoami(&self) -> Result<CallerView, ClientError> {
        self.call(Method::GET, &["whoami"], |http| http).await
    }

    pub async fn create_api_token(&self, token: &NewApiToken) -> Result<IssuedApiToken, ClientError> {
        self.call(Method::POST, &["api-tokens"], |http| http.json(token)).await
    }

    pub async fn api_tokens(&self) -> Result<Vec<ApiTokenView>, ClientError> {
        self.call(Method::GET, &["api-tokens"], |http| http).await
    }

    pub async fn revoke_api_token(&self, id: &str) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["api-tokens", id], |http| http).await
    }

    pub async fn rehost_node(&self, name: &Name) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["nodes", name.as_str(), "host"], |http| http).await
    }

    /// The time by the scheduler's clock, to the second.
    pub async fn clock(&self) -> Result<Option<std::time::SystemTime>, ClientError> {
        let (_, response) = self.send(Method::GET, &["leader"], |http| http).await?;
        let date = response.headers().get(reqwest::header::DATE);
        Ok(date.and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok()))
    }

    pub async fn remove_node(&self, name: &Name, options: RemovalOptions) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["nodes", name.as_str()], |http| http.query(&options)).await
    }

    pub async fn progress(&self, query: &ProgressQuery) -> Result<Progress, ClientError> {
        self.call(Method::POST, &["progress"], |http| http.json(query)).await
    }

    pub async fn create_token(&self, token: &NewToken) -> Result<IssuedToken, ClientError> {
        self.call(Method::POST, &["tokens"], |http| http.json(token)).await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenView>, ClientError> {
        self.pages(&["tokens"], &()).await
    }

    pub async fn revoke_token(&self, id: &str) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["tokens", id], |http| http).await
    }

    pub async fn create_user(&self, user: &NewUser) -> Result<IssuedUser, ClientError> {
        self.call(Method::POST, &["users"], |http| http.json(user)).await
    }

    pub async fn users(&self) -> Result<Vec<UserView>, ClientError> {
        self.pages(&["users"], &()).await
    }

    pub async fn invite(&self, order: &NewInvitation) -> Result<IssuedInvitation, ClientError> {
        self.call(Method::POST, &["invitations"], |http| http.json(order)).await
    }

    pub async fn sign_in_methods(&self) -> Result<SignInMethods, ClientError> {
        self.call(Method::GET, &["sign-in"], |http| http).await
    }

    pub async fn provider_redirect(&self) -> Result<ProviderRedirect, ClientError> {
        self.call(Method::POST, &["provider-redirects"], |http| http).await
    }

    /// `from` is the address of the person who signs in.
    pub async fn sign_in(
        &self,
        attempt: &SignIn,
        from: std::net::IpAddr,
    ) -> Result<IssuedSession, ClientError> {
        self.call(Method::POST, &["sessions"], |http| {
            http.header("x-forwarded-for", from.to_string()).json(attempt)
        })
        .await
    }

    pub async fn sign_out(&self) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["session"], |http| http).await
    }

    pub async fn confirm_user(&self, name: &Name) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["users", name.as_str(), "confirm"], |http| http).await
    }

    pub async fn revoke_user(&self, name: &Name) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["users", name.as_str()], |http| http).await
    }

    pub async fn events(&self, options: &EventOptions) -> Result<Vec<EventView>, ClientError> {
        self.pages(&["events"], options).await
    }

    pub async fn metrics(&self) -> Result<String, ClientError> {
        let (endpoint, response) = self.send(Method::GET, &["metrics"], |http| http).await?;
        response.text().await.map_err(|error| endpoint.failure(&error))
    }

    /// The whole file, with the cluster's keys.
    pub async fn backup(&self) -> Result<Vec<u8>, ClientError> {
        let (endpoint, response) =
            self.send(Method::GET, &["backup"], |http| http.timeout(BACKUP_TIMEOUT)).await?;
        response.bytes().await.map(Vec::from).map_err(|error| endpoint.failure(&error))
    }

    pub async fn restore_status(&self) -> Result<RestoreView, ClientError> {
        self.call(Method::GET, &["restore"], |http| http).await
    }

    /// Settles a restore without the nodes that have not reported.
    pub async fn proceed_with_restore(&self) -> Result<RestoreView, ClientError> {
        self.call(Method::POST, &["restore"], |http| http).await
    }

    pub async fn power(&self, vm: &Name, change: PowerChange) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["vms", vm.as_str(), "power"], |http| http.json(&change)).await
    }

    pub async fn upgrade(&self, vm: &Name) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["vms", vm.as_str(), "upgrade"], |http| http).await
    }

    pub async fn exec(
        &self,
        vm: &Name,
        exec: &hostler_api::wire::Exec,
    ) -> Result<hostler_api::wire::ExecResult, ClientError> {
        // The scheduler gives up first, and says why.
        let timeout = std::time::Duration::from_secs(u64::from(exec.timeout_seconds) + 90);
        self.call(Method::POST, &["vms", vm.as_str(), "exec"], |http| http.json(exec).timeout(timeout)).await
    }

    pub async fn snapshots(&self, vm: &Name) -> Result<Vec<SnapshotView>, ClientError> {
        self.call(Method::GET, &["vms", vm.as_str(), "snapshots"], |http| http).await
    }

    pub async fn create_snapshot(
        &self,
        vm: &Name,
        snapshot: &NewSnapshot,
    ) -> Result<SnapshotView, ClientError> {
        self.call(Method::POST, &["vms", vm.as_str(), "snapshots"], |http| http.json(snapshot)).await
    }

    pub async fn revert(
        &self,
        vm: &Name,
        snapshot: &Name,
        options: &RevertOptions,
    ) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["vms", vm.as_str(), "snapshots", snapshot.as_str(), "revert"], |http| {
            http.query(options)
        })
        .await
    }

    pub async fn delete_snapshot(&self, vm: &Name, snapshot: &Name) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["vms", vm.as_str(), "snapshots", snapshot.as_str()], |http| http).await
    }

    pub async fn console(&self, vm: &Name) -> Result<Stream, ClientError> {
        self.stream(&["vms", vm.as_str(), "console"], &()).await
    }

    pub async fn vnc(&self, vm: &Name) -> Result<Stream, ClientError> {
        self.stream(&["vms", vm.as_str(), "vnc"], &()).await
    }

    pub async fn tunnel(&self, vm: &Name, port: NonZeroU16) -> Result<Stream, ClientError> {
        self.stream(&["vms", vm.as_str(), "tunnel"], &TunnelOptions { port: Some(port) }).await
    }

    pub async fn logs(&self, vm: &Name, options: LogOptions) -> Result<Stream, ClientError> {
        self.stream(&["vms", vm.as_str(), "logs"], &options).await
    }

    pub async fn clone_vm(&self, vm: &Name, order: &NewClone) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["vms", vm.as_str(), "clone"], |http| http.json(order)).await
    }

    pub async fn adopt(&self, order: &NewAdoption) -> Result<AdoptionBegun, ClientError> {
        self.call(Method::POST, &["adoptions"], |http| http.json(order)).await
    }

    pub async fn move_volume(&self, volume: &Name, order: &VolumeMove) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["volumes", volume.as_str(), "move"], |http| http.json(order)).await
    }

    pub async fn export(&self, volume: &Name, options: &ExportOptions) -> Result<Stream, ClientError> {
        self.stream(&["volumes", volume.as_str(), "export"], options).await
    }

    pub async fn import(&self, volume: &Name) -> Result<Stream, ClientError> {
        self.stream(&["volumes", volume.as_str(), "import"], &()).await
    }

    pub async fn upload_iso(&self, node: &Name, file: &str) -> Result<Stream, ClientError> {
        self.stream(&["nodes", node.as_str(), "isos", file, "upload"], &()).await
    }

    pub async fn delete_iso(&self, node: &Name, file: &str) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["nodes", node.as_str(), "isos", file], |http| http).await
    }
}
