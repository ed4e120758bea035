//! The web console's server. It is an ordinary client of the API, so the scheduler decides about every call.
//!
//! It serves the pages that are built from `ui/`, passes their calls on, and turns streams into WebSockets. `guard`
//! says who may use it. `personal` serves it to one user on loopback, and `team` to everyone over HTTPS.

mod guard;
mod links;
mod pages;
mod personal;
mod proxy;
mod refusal;
mod session;
mod sockets;
mod team;
mod upload;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{any, delete, get, post, put};
use hostler_client::Client;

pub use links::LINK_LIFETIME;
pub use personal::PersonalServer;
pub use team::{TeamError, TeamServer};

struct Console {
    client: Client,
    audience: Audience,
}

enum Audience {
    /// Whoever has opened one of its links acts as the console's client does.
    Personal { port: u16, links: links::Links },
    /// The console's client has no credentials, and each person has a session of the scheduler's.
    Team { names: Vec<String> },
}

type State = axum::extract::State<Arc<Console>>;

impl Console {
    fn new(client: Client, audience: Audience) -> Arc<Self> {
        // A page says at once that the scheduler is away, and tries again by itself.
        Arc::new(Self { client: client.impatient().without_project(), audience })
    }

    fn router(self: Arc<Self>) -> Router {
        Router::new()
            .route("/v1/{*path}", any(proxy::forward))
            .route("/streams/watch", get(sockets::watch))
            .route("/streams/vms/{name}/console", get(sockets::serial_port))
            .route("/streams/vms/{name}/vnc", get(sockets::screen))
            .route("/streams/volumes/{name}/import", put(upload::import))
            .route("/streams/nodes/{name}/isos/{file}", put(upload::iso))
            .route("/session", delete(session::sign_out))
            .route_layer(from_fn_with_state(self.clone(), session::need_visitor))
            .route("/session", get(session::methods).post(session::sign_in))
            .route("/session/provider", post(session::redirect))
            .fallback(get(pages::serve))
            .layer(from_fn_with_state(self.clone(), guard::check_origin))
            .layer(map_response(guard::add_policies))
            .with_state(self)
    }
}
