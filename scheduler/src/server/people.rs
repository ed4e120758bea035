//! The routes of join tokens, of users, and of their API tokens and invitations.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::Uri;
use axum::response::Response;
use hostler_api::JoinToken;
use hostler_api::tls::Subject;
use hostler_api::wire::{
    ApiError, ApiTokenView, ErrorCode, IssuedApiToken, IssuedInvitation, IssuedToken, IssuedUser,
    NewApiToken, NewInvitation, NewToken, NewUser, Outcome, PageOptions, Role,
};
use hostler_model::value::{Name, ProjectName, Secret};

use super::node::client_key;
use super::{Refusal, Reply, State, Who, cut, page_size, read_json, read_query, read_word};
use crate::authority::ADMIN_LIFETIME;
use crate::clock::now;
use crate::cluster::Command;
use crate::commands::{Credential, recognize_api_token, recognize_invitation, recognize_token};
use crate::records::{EventEntry, User};
use crate::view;

fn told(action: &str, object: String, message: &str) -> impl FnOnce(&Outcome) -> Vec<EventEntry> + use<> {
    let entry = EventEntry::new(action, [object], message);
    |_| vec![entry]
}

/// Such as `operator of project dev`.
pub(super) fn reach(role: Role, project: Option<&ProjectName>) -> String {
    role.as_str().to_owned() + &project.map(|project| format!(" of project {project}")).unwrap_or_default()
}

pub(super) async fn tokens(service: State, uri: Uri) -> Result<Response, Refusal> {
    let PageOptions { limit, after } = read_query(&uri)?;
    let job = service.state_thread.read(move |replica| {
        let later = replica.records.tokens().filter(|token| Some(&token.id) > after.as_ref());
        Ok(later.take(page_size(limit) + 1).map(|token| view::token(token, now())).collect())
    });
    Ok(cut(&uri, job.await?, page_size(limit), |token| token.id.clone()))
}

pub(super) async fn create_token(service: State, who: Who, body: Body) -> Reply<IssuedToken> {
    let options: NewToken = read_json(body).await?;
    let (credential, secret) = Credential::generate(&mut rand::rng());
    let job = service.state_thread.run(move |core| {
        let tell = told("created", format!("token/{}", credential.id), &options.description);
        who.act(core, Command::CreateToken { credential: &credential, options: &options }, tell)?;
        Ok(view::token(recognize_token(&core.cluster, &credential)?, now()))
    });
    let view = job.await?;
    let token = JoinToken {
        ca: service.authority.fingerprint,
        id: view.id.clone(),
        secret,
        servers: service.addresses(),
    };
    Ok(Json(IssuedToken { token: token.encode(), view }))
}

pub(super) async fn revoke_token(service: State, who: Who, Path(id): Path<String>) -> Reply<Outcome> {
    Ok(Json(
        service
            .state_thread
            .run(move |core| {
                who.act(core, Command::RevokeToken { id: &id }, told("revoked", format!("token/{id}"), ""))
            })
            .await?,
    ))
}

pub(super) async fn users(service: State, uri: Uri) -> Result<Response, Refusal> {
    let PageOptions { limit, after } = read_query(&uri)?;
    let job = service.state_thread.read(move |replica| {
        let later = replica.records.users().filter(|user| Some(user.name.as_str()) > after.as_deref());
        Ok(later.take(page_size(limit) + 1).map(|user| view::user(user, now())).collect())
    });
    Ok(cut(&uri, job.await?, page_size(limit), |user| user.name.to_string()))
}

pub(super) async fn create_user(service: State, who: Who, body: Body) -> Reply<IssuedUser> {
    let NewUser { name, role, project, signing_request, ttl_seconds } = read_json(body).await?;
    let name = read_word::<Name>(name.as_str())?;
    let key = client_key(&signing_request)?;
    let lifetime = Some(ttl_seconds.map_or(ADMIN_LIFETIME, Duration::from_secs))
        .filter(|ttl| !ttl.is_zero() && *ttl <= ADMIN_LIFETIME);
    let lifetime = lifetime.ok_or_else(|| {
        Refusal::new(ErrorCode::Invalid, "a user's certificate lasts from one second to 3,650 days")
    })?;
    // The certificate is signed first, so that no user is left without one. It is worth nothing until the store has its
    // key.
    let certificate = service.authority.issue_for(lifetime, &Subject::User(name.to_string()), &key);
    let certificate = certificate.map_err(|error| Refusal::new(ErrorCode::Invalid, error))?;
    let user = User {
        key: Some(key.fingerprint()),
        ..User::new(name, role, project, now()..now() + lifetime.as_secs())
    };
    let view = view::user(&user, now());
    let tell = told("created", format!("user/{}", user.name), &reach(role, user.project.as_ref()));
    service.state_thread.run(move |core| who.act(core, Command::CreateUser(&user), tell)).await?;
    let servers = service.addresses().iter().map(ToString::to_string).collect();
    Ok(Json(IssuedUser { certificate, ca: service.authority.certificate.clone(), servers, view }))
}

pub(super) async fn invite(service: State, who: Who, body: Body) -> Reply<IssuedInvitation> {
    let mut order: NewInvitation = read_json(body).await?;
    order.user = read_word(order.user.as_str())?;
    let (credential, secret) = Credential::generate(&mut rand::rng());
    let link =
        Secret::new(format!("{}/invitation#{}.{}", service.desk.console_url, credential.id, secret.expose()));
    let job = service.state_thread.run(move |core| {
        let message = order.role.map(|role| reach(role, order.project.as_ref())).unwrap_or_default();
        let (tell, began) = (told("invited", format!("user/{}", order.user), &message), now());
        who.act(core, Command::Invite { credential: &credential, order: &order }, tell)?;
        let user = recognize_invitation(&core.cluster, &credential, began)?;
        let expires_at =
            user.invitation.as_ref().map(|own| view::rfc3339(own.expires_at)).unwrap_or_default();
        Ok(IssuedInvitation { link, expires_at, user: view::user(user, began) })
    });
    Ok(Json(job.await?))
}

pub(super) async fn confirm_user(service: State, who: Who, Path(name): Path<String>) -> Reply<Outcome> {
    let name: Name = read_word(&name)?;
    let tell = told("confirmed", format!("user/{name}"), "");
    Ok(Json(service.state_thread.run(move |core| who.act(core, Command::ConfirmUser(&name), tell)).await?))
}

pub(super) async fn revoke_user(service: State, who: Who, Path(name): Path<String>) -> Reply<Outcome> {
    let name: Name = read_word(&name)?;
    Ok(Json(
        service
            .state_thread
            .run(move |core| {
                who.act(core, Command::RevokeUser(&name), told("revoked", format!("user/{name}"), ""))
            })
            .await?,
    ))
}

pub(super) async fn api_tokens(service: State) -> Reply<Vec<ApiTokenView>> {
    let job = service.state_thread.read(|replica| {
        Ok(replica.records.api_tokens().map(|(user, token)| view::api_token(user, token, now())).collect())
    });
    Ok(Json(job.await?))
}

pub(super) async fn create_api_token(service: State, who: Who, body: Body) -> Reply<IssuedApiToken> {
    let options: NewApiToken = read_json(body).await?;
    let (credential, secret) = Credential::generate(&mut rand::rng());
    let job = service.state_thread.run(move |core| {
        let tell =
            told("created", format!("api-token/{}", credential.id), &format!("for user {}", options.user));
        who.act(core, Command::CreateApiToken { credential: &credential, options: &options }, tell)?;
        let made = recognize_api_token(&core.cluster, &credential);
        made.map(|(user, token)| (view::api_token(user, token, now()), user.project.clone()))
            .ok_or_else(|| ApiError::new(ErrorCode::Other, "the token was not recorded"))
    });
    let (view, project) = job.await?;
    let token = Secret::new(format!("{}{}.{}", IssuedApiToken::PREFIX, view.id, secret.expose()));
    let servers = service.addresses().iter().map(ToString::to_string).collect();
    Ok(Json(IssuedApiToken { token, project, ca: service.authority.certificate.clone(), servers, view }))
}

pub(super) async fn revoke_api_token(service: State, who: Who, Path(id): Path<String>) -> Reply<Outcome> {
    let tell = told("revoked", format!("api-token/{id}"), "");
    Ok(Json(
        service
            .state_thread
            .run(move |core| who.act(core, Command::RevokeApiToken { id: &id }, tell))
            .await?,
    ))
}
