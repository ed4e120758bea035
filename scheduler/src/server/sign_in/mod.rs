//! The routes by which people sign in and out. What is slow happens here, and the state thread is given only a proof.

mod password;
mod provider;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use hostler_api::gate::host_of;
use hostler_api::wire::{
    ApiError, ErrorCode, IssuedSession, Outcome, ProviderRedirect, SignIn, SignInMethods,
};
use hostler_model::problem::quote;
use hostler_model::value::{Name, Secret};
use tokio::sync::Semaphore;

use super::access::{Bearer, Peer};
use super::people::reach;
use super::tries::{Tries, WINDOW};
use super::{Refusal, Reply, State, aside, parse_json, read_up_to};
use crate::clock::now;
use crate::cluster::Command;
use crate::commands::{Credential, Proof, recognize_invitation, recognize_session, wrong_password};
use crate::config::WebConfig;
use crate::records::EventEntry;
use provider::{Person, Provider};

/// How many sign-ins may fail in a minute, for one name and from one address.
const TRIES_OF_A_NAME: u32 = 5;
const TRIES_OF_AN_ADDRESS: u32 = 20;
/// Each takes 19 MiB.
const HASHING_AT_ONCE: usize = 2;
const LONGEST_BODY: usize = 16 << 10;

pub struct SignInDesk {
    /// Where people open the web console, without a slash at the end.
    pub(super) console_url: String,
    provider: Option<Provider>,
    names: Tries<Option<Name>>,
    /// Passwords are counted apart, so that wrong ones keep nobody from the other ways in.
    addresses: Tries<(IpAddr, bool)>,
    /// The addresses of the schedulers' hosts, where the console's service runs.
    consoles: Vec<IpAddr>,
    hashing: Arc<Semaphore>,
}

impl SignInDesk {
    pub fn new(config: &WebConfig, console_url: String, consoles: Vec<IpAddr>) -> Result<Self, String> {
        Ok(Self {
            provider: config.oidc.as_ref().map(|oidc| Provider::new(oidc, &console_url)).transpose()?,
            console_url,
            consoles,
            names: Tries::at_most(TRIES_OF_A_NAME),
            addresses: Tries::at_most(TRIES_OF_AN_ADDRESS),
            hashing: Arc::new(Semaphore::new(HASHING_AT_ONCE)),
        })
    }

    fn provider(&self) -> Result<&Provider, ApiError> {
        let why = "there is no OpenID provider; see `web.oidc` in scheduler.toml";
        self.provider.as_ref().ok_or_else(|| ApiError::new(ErrorCode::NotFound, why))
    }

    /// The work keeps its turn even if the caller hangs up.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.hashing.clone().acquire_owned().await;
        aside(move || (work(), turn).0).await
    }

    async fn hash(&self, password: Secret) -> Result<Secret, Refusal> {
        Ok(self.in_turn(move || password::hash(&password)).await??)
    }
}

fn too_many(whose: &str) -> Refusal {
    Refusal::new(
        ErrorCode::TooMany,
        format!("too many sign-ins have failed {whose}; try again in {} s", WINDOW.as_secs()),
    )
}

/// The web console says whom it calls for.
fn address_of(desk: &SignInDesk, peer: &Peer, headers: &HeaderMap) -> IpAddr {
    let forwarded = headers.get("x-forwarded-for").and_then(|own| own.to_str().ok()?.parse().ok());
    forwarded
        .filter(|_| peer.address.is_loopback() || desk.consoles.contains(&peer.address))
        .unwrap_or(peer.address)
}

pub(super) async fn methods(service: State) -> Json<SignInMethods> {
    let provider = service.desk.provider.as_ref().map(|own| own.config.name.clone());
    Json(SignInMethods { console_url: service.desk.console_url.clone(), provider })
}

pub(super) async fn redirect(service: State) -> Reply<ProviderRedirect> {
    Ok(Json(service.desk.provider()?.redirect().await?))
}

/// A try counts before it is verified, so that many at once get no more than one after another would.
async fn by_password(
    service: &State,
    user: &str,
    password: Secret,
    new_password: Option<Secret>,
) -> Result<Proof, Refusal> {
    let (desk, name) = (&service.desk, user.trim().parse::<Name>().ok());
    new_password.iter().try_for_each(password::check_new)?;
    let wanted = name.clone();
    let look = service
        .state_thread
        .read(move |replica| Ok(wanted.and_then(|name| replica.records.user(&name)?.password_hash.clone())));
    let stored = look.await?;
    if !desk.names.take(name.clone(), Instant::now()) {
        return Err(too_many("for this name"));
    }
    let verified =
        desk.in_turn(move || password::is_right(&password, stored.as_ref()).then_some(stored)).await?;
    let (user, hash) = name.clone().zip(verified.flatten()).ok_or_else(wrong_password)?;
    desk.names.give_back(&name);
    let new_hash = match new_password {
        Some(password) => Some(desk.hash(password).await?),
        None => None,
    };
    Ok(Proof::Password { user, hash, new_hash })
}

async fn by_invitation(service: &State, invitation: &Secret, new_password: Secret) -> Result<Proof, Refusal> {
    let (id, secret) = invitation.expose().trim().split_once('.').unwrap_or_default();
    let credential = Credential::new(id, secret);
    let look = service.state_thread.read(move |replica| {
        recognize_invitation(&replica.records, &credential, now()).map(drop).map(|()| credential)
    });
    let credential = look.await?;
    password::check_new(&new_password)?;
    Ok(Proof::Invitation { credential, new_hash: service.desk.hash(new_password).await? })
}

async fn by_provider(service: &State, code: &Secret, verifier: &Secret) -> Result<Proof, Refusal> {
    let Person { identity, name, rule } = service.desk.provider()?.identify(code, verifier).await?;
    let Some(rule) = rule else {
        service.state_thread.run(move |core| core.execute(Command::ShutOut(identity))).await?;
        let why = format!(
            "{} is in none of the groups that may sign in; an admin lists those in `web.oidc.groups`",
            quote(&name)
        );
        return Err(Refusal::new(ErrorCode::Forbidden, why));
    };
    Ok(Proof::Provider { identity, name, role: rule.role, project: rule.project.clone() })
}

async fn sign_in(service: &State, address: IpAddr, attempt: SignIn) -> Result<IssuedSession, Refusal> {
    let proof = match attempt {
        SignIn::Password { user, password, new_password } => {
            by_password(service, &user, password, new_password).await
        }
        SignIn::Invitation { invitation, new_password } => {
            by_invitation(service, &invitation, new_password).await
        }
        SignIn::Provider { code, verifier } => by_provider(service, &code, &verifier).await,
    }?;
    let (session, secret) = Credential::generate(&mut rand::rng());
    let token = Secret::new(format!("{}{}.{}", IssuedSession::PREFIX, session.id, secret.expose()));
    let job = service.state_thread.run(move |core| {
        let began = now();
        core.execute(Command::SignIn { proof: &proof, session: &session })?;
        let user = recognize_session(&core.cluster, &session, began)?;
        let how = match proof {
            Proof::Password { new_hash: None, .. } => "with a password".to_owned(),
            Proof::Password { .. } | Proof::Invitation { .. } => "and set a password".to_owned(),
            Proof::Provider { .. } => {
                format!("through the provider, as {}", reach(user.role, user.project.as_ref()))
            }
        };
        let user = user.name.clone();
        core.note(
            user.as_str(),
            vec![EventEntry::new("signed-in", [format!("user/{user}")], format!("from {address} {how}"))],
        );
        Ok(IssuedSession { token, user })
    });
    Ok(job.await?)
}

pub(super) async fn begin_session(
    service: State,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    body: Body,
) -> Reply<IssuedSession> {
    let attempt = parse_json(&read_up_to(LONGEST_BODY, body).await?)?;
    let (addresses, address) = (&service.desk.addresses, address_of(&service.desk, &peer, &headers));
    let source = (host_of(address), matches!(attempt, SignIn::Password { .. }));
    if !addresses.take(source, Instant::now()) {
        return Err(too_many("from this address"));
    }
    let issued = sign_in(&service, address, attempt).await;
    match &issued {
        Err(Refusal(error)) if !matches!(error.code, ErrorCode::Invalid | ErrorCode::NotLeader) => {
            tracing::warn!(%address, "refused a sign-in: {error}");
        }
        _ => addresses.give_back(&source),
    }
    issued.map(Json)
}

pub(super) async fn end_session(service: State, Extension(peer): Extension<Peer>) -> Reply<Outcome> {
    let Some(Bearer::Session(session)) = peer.token else {
        return Err(Refusal::new(ErrorCode::NotFound, "this call was not made in a session"));
    };
    Ok(Json(
        service.state_thread.run(move |core| core.execute(Command::SignOut { session: &session })).await?,
    ))
}
