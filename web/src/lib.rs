//! The web console's server. It is an ordinary client of the API, so the scheduler decides about every call.
//!
//! It serves the pages that are built from `ui/`, passes their calls on, and turns streams into WebSockets. `guard`
//! says who may use it.

mod guard;
mod pages;
mod proxy;
mod refusal;
mod sessions;
mod sockets;
mod upload;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response_with_state};
use axum::routing::{any, delete, get, post, put};
use axum::serve::ListenerExt;
use hostler_client::Client;
use tokio::net::TcpListener;

pub use sessions::LINK_LIFETIME;
use sessions::Sessions;

struct Console {
    client: Client,
    address: SocketAddr,
    sessions: Sessions,
}

type State = axum::extract::State<Arc<Console>>;

/// A console on loopback, in which whoever has opened one of its links acts as one client does.
pub struct Server {
    console: Arc<Console>,
    listener: TcpListener,
}

/// Makes links to a console, also while that is being served.
pub struct Links(Arc<Console>);

impl Links {
    /// The secret is in the fragment, which a browser sends to no server and puts in no `Referer`.
    pub fn issue(&self) -> String {
        format!("http://{}/sign-in#{}", self.0.address, self.0.sessions.issue_link(std::time::Instant::now()))
    }
}

impl Server {
    /// The port 0 stands for any free one.
    pub async fn bind(client: Client, port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        // A page says at once that the scheduler is away, and tries again by itself.
        let client = client.impatient().without_project();
        let console = Console { client, address: listener.local_addr()?, sessions: Sessions::default() };
        Ok(Self { console: Arc::new(console), listener })
    }

    pub fn links(&self) -> Links {
        Links(self.console.clone())
    }

    pub async fn serve(self) -> io::Result<()> {
        let console = self.console;
        let router = Router::new()
            .route("/v1/{*path}", any(proxy::forward))
            .route("/streams/watch", get(sockets::watch))
            .route("/streams/vms/{name}/console", get(sockets::serial_port))
            .route("/streams/vms/{name}/vnc", get(sockets::screen))
            .route("/streams/volumes/{name}/import", put(upload::import))
            .route("/session", delete(guard::sign_out))
            .route_layer(from_fn_with_state(console.clone(), guard::need_session))
            .route("/session", post(guard::sign_in))
            .fallback(get(pages::serve))
            .layer(from_fn_with_state(console.clone(), guard::check_origin))
            .layer(map_response_with_state(console.clone(), guard::add_policies))
            .with_state(console);
        axum::serve(self.listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).await
    }
}
