//! The scheduler as a client of an OpenID provider, by the authorization code flow with PKCE.
//!
//! The browser keeps the verifier between the two steps, and the nonce is made from that. So nothing is stored for a
//! sign-in that has only begun, and any scheduler can finish it.

use std::io;
use std::time::{Duration, Instant};

use hostler_api::tls::{self, Fingerprint};
use hostler_api::wire::{ApiError, ErrorCode, ProviderRedirect};
use hostler_api::{durable, root_cause};
use hostler_model::value::Secret;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreProviderMetadata};
use openidconnect::{
    AccessToken, AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, SubjectIdentifier,
    TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use crate::config::{GroupRule, OidcConfig};

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 1 << 20;
/// How long the provider's description and keys are used, or a failure to fetch them is repeated.
const KEPT_FOR: Duration = Duration::from_secs(10);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub struct Provider {
    pub config: OidcConfig,
    secret: Option<ClientSecret>,
    return_url: RedirectUrl,
    http: reqwest::Client,
    discovered: Mutex<Option<(Instant, Result<Discovered, ApiError>)>>,
}

#[derive(Clone)]
struct Discovered {
    client: Client,
    scopes: Vec<Scope>,
}

/// Whom the provider has vouched for.
pub struct Person<'a> {
    pub identity: Fingerprint,
    pub name: String,
    /// The first rule that names one of their groups.
    pub rule: Option<&'a GroupRule>,
}

/// The names of two claims are settings, so all are kept.
#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

fn unusable(error: impl std::error::Error) -> ApiError {
    ApiError::new(
        ErrorCode::Refused,
        format!("the OpenID provider cannot be used: {:.300}", root_cause(&error)),
    )
}

fn nonce_of(verifier: &str) -> Nonce {
    Nonce::new(Fingerprint::of(format!("nonce {verifier}").as_bytes()).to_string())
}

fn as_map(claims: impl Serialize) -> Result<Map<String, Value>, ApiError> {
    serde_json::to_value(claims).and_then(serde_json::from_value).map_err(unusable)
}

impl Provider {
    pub fn new(config: &OidcConfig, console_url: &str) -> Result<Self, String> {
        let read_secret = |path: &std::path::PathBuf| match durable::read(path) {
            Ok(Some(text)) => Ok(ClientSecret::new(text.trim().to_owned())),
            Ok(None) => {
                Err(format!("`web.oidc.client_secret_file` names {}, which does not exist", path.display()))
            }
            Err(error) => Err(error.to_string()),
        };
        tls::install_default_provider();
        let http =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build();
        Ok(Self {
            secret: config.client_secret_file.as_ref().map(read_secret).transpose()?,
            return_url: RedirectUrl::new(format!("{console_url}/sign-in/provider"))
                .map_err(|error| error.to_string())?,
            http: http.map_err(|error| format!("cannot call the OpenID provider: {}", root_cause(&error)))?,
            config: config.clone(),
            discovered: Mutex::default(),
        })
    }

    /// What the library makes its calls with.
    fn caller(
        &self,
    ) -> impl Fn(HttpRequest) -> futures_util::future::BoxFuture<'static, io::Result<HttpResponse>> + use<>
    {
        let http = self.http.clone();
        move |request| Box::pin(call(http.clone(), request))
    }

    async fn discover(&self) -> Result<Discovered, ApiError> {
        let mut discovered = self.discovered.lock().await;
        if let Some((_, known)) = discovered.as_ref().filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return known.clone();
        }
        let issuer = IssuerUrl::new(self.config.issuer.clone()).map_err(unusable)?;
        let metadata = CoreProviderMetadata::discover_async(issuer, &self.caller()).await.map_err(unusable);
        let found = metadata.map(|metadata| {
            let groups =
                metadata.scopes_supported().into_iter().flatten().filter(|scope| scope.as_str() == "groups");
            let scopes = match &self.config.scopes {
                Some(stated) => {
                    stated.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new).collect()
                }
                None => groups.cloned().chain([Scope::new("profile".to_owned())]).collect(),
            };
            let client = CoreClient::from_provider_metadata(
                metadata,
                ClientId::new(self.config.client_id.clone()),
                self.secret.clone(),
            );
            Discovered { client: client.set_redirect_uri(self.return_url.clone()), scopes }
        });
        discovered.insert((Instant::now(), found)).1.clone()
    }

    pub async fn redirect(&self) -> Result<ProviderRedirect, ApiError> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = nonce_of(verifier.secret());
        let Discovered { client, scopes } = self.discover().await?;
        let (url, state, _) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, || nonce)
            .add_scopes(scopes)
            .set_pkce_challenge(challenge)
            .url();
        // A page goes to this address, so it must be none that runs a script.
        if !matches!(url.scheme(), "https" | "http") {
            return Err(unusable(io::Error::other("its authorization endpoint is no web address")));
        }
        Ok(ProviderRedirect {
            url: url.into(),
            state: state.into_secret(),
            verifier: Secret::new(verifier.into_secret()),
        })
    }

    async fn user_info(
        &self,
        client: &Client,
        token: AccessToken,
        subject: SubjectIdentifier,
    ) -> Result<Map<String, Value>, ApiError> {
        let Ok(request) = client.user_info(token, Some(subject)) else { return Ok(Map::new()) };
        let claims: UserInfoClaims<OtherClaims, CoreGenderClaim> =
            request.request_async(&self.caller()).await.map_err(unusable)?;
        as_map(claims)
    }

    pub async fn identify(&self, code: &Secret, verifier: &Secret) -> Result<Person<'_>, ApiError> {
        let denied = |why: String| ApiError::new(ErrorCode::Unauthenticated, why);
        let client = self.discover().await?.client;
        let exchange =
            client.exchange_code(AuthorizationCode::new(code.expose().to_owned())).map_err(unusable)?;
        let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(verifier.expose().to_owned()));
        let tokens = exchange.request_async(&self.caller()).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(why) => {
                denied(format!("the OpenID provider has refused: {:.300}", why.to_string()))
            }
            error => unusable(error),
        })?;
        let token = tokens.id_token().ok_or_else(|| unusable(io::Error::other("it has sent no ID token")))?;
        let token: IdToken = token.to_string().parse().map_err(unusable)?;
        let verified = token.into_claims(&client.id_token_verifier(), &nonce_of(verifier.expose()));
        let verified = verified.map_err(|error| denied(format!("the ID token is not good: {error}")))?;
        let (subject, mut claims) = (verified.subject().clone(), as_map(&verified)?);
        let OidcConfig { issuer, name_claim, groups_claim, groups: rules, .. } = &self.config;
        // Some providers put little more than the subject into the token.
        if [name_claim, groups_claim].into_iter().any(|claim| !claims.contains_key(claim)) {
            let more = self.user_info(&client, tokens.access_token().clone(), subject.clone()).await?;
            claims = more.into_iter().chain(claims).collect();
        }
        let groups = claims
            .get(groups_claim)
            .map_or(&[][..], |own| own.as_array().map_or(std::slice::from_ref(own), Vec::as_slice));
        Ok(Person {
            identity: Fingerprint::of(format!("{issuer} {}", *subject).as_bytes()),
            name: claims.get(name_claim).and_then(Value::as_str).unwrap_or(&subject).to_owned(),
            rule: rules.iter().find(|rule| groups.iter().any(|group| *group == rule.group)),
        })
    }
}

/// The library's own type, but that it keeps every claim.
type IdToken = openidconnect::IdToken<
    OtherClaims,
    CoreGenderClaim,
    openidconnect::core::CoreJweContentEncryptionAlgorithm,
    openidconnect::core::CoreJwsSigningAlgorithm,
>;

async fn call(http: reqwest::Client, request: HttpRequest) -> io::Result<HttpResponse> {
    let failed = |error: reqwest::Error| io::Error::other(root_cause(&error));
    let mut answer = http.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
    let mut response = HttpResponse::default();
    (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
    while let Some(piece) = answer.chunk().await.map_err(failed)? {
        response.body_mut().extend_from_slice(&piece);
        if response.body().len() > LONGEST_ANSWER {
            return Err(io::Error::other("its answer is longer than 1 MiB"));
        }
    }
    Ok(response)
}
