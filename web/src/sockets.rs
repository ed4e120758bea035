//! The scheduler's streams as WebSockets, which are all that a page can open.
//!
//! A page is not told why a handshake was refused. So each socket is accepted, and then closed with the reason.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::extract::{Path, Query, RawQuery, WebSocketUpgrade};
use axum::http::Method;
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use hostler_api::wire::Scope;
use hostler_client::{Client, Stream};
use hostler_model::value::Name;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::session::Visitor;

/// A page sends keys and pasted text.
const LARGEST_MESSAGE: usize = 1 << 20;
const LONGEST_REASON: usize = 123;
/// The scheduler sends a line of a watch at least every 15 seconds.
const LONGEST_SILENCE: std::time::Duration = std::time::Duration::from_secs(45);

type Ended = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// `serve` gives the socket back when its work has ended. The session's end also ends that.
fn accept<Serving: Future<Output = (WebSocket, Ended)> + Send>(
    upgrade: WebSocketUpgrade,
    visitor: Visitor,
    serve: impl FnOnce(Client, WebSocket) -> Serving + Send + 'static,
) -> Response {
    upgrade.protocols(["hostler"]).max_message_size(LARGEST_MESSAGE).on_upgrade(async move |socket| {
        let (mut socket, ended) = tokio::select! {
            served = serve(visitor.client.clone(), socket) => served,
            () = visitor.until_gone() => return,
        };
        let why = ended.err().map(|error| error.to_string()).unwrap_or_default();
        let reason = why[..why.floor_char_boundary(LONGEST_REASON)].into();
        drop(socket.send(Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason }))).await);
    })
}

/// Neither side is read faster than the other takes it.
async fn join(socket: &mut WebSocket, guest: Stream) -> Ended {
    let ((mut to_page, mut from_page), (mut from_guest, mut to_guest)) =
        (socket.split(), tokio::io::split(guest));
    let down = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. =
            from_guest.read(&mut buffer).await.map_err(hostler_client::error::cut_short)?
        {
            to_page.send(Message::Binary(Bytes::copy_from_slice(&buffer[..length]))).await?;
        }
        Ok(())
    };
    let up = async {
        while let Some(message) = from_page.next().await {
            if let Message::Binary(bytes) = message? {
                to_guest.write_all(&bytes).await?;
                to_guest.flush().await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = down => ended,
        ended = up => ended,
    }
}

/// A guest may say nothing for long, so an empty message tells the page that the port is open.
pub async fn serial_port(
    Extension(visitor): Extension<Visitor>,
    Path(vm): Path<Name>,
    Query(scope): Query<Scope>,
    upgrade: WebSocketUpgrade,
) -> Response {
    accept(upgrade, visitor, async move |client, mut socket| {
        let serve = async {
            let guest = client.in_project(scope.project.as_ref()).console(&vm).await?;
            socket.send(Message::Binary(Bytes::new())).await?;
            join(&mut socket, guest).await
        };
        let ended = serve.await;
        (socket, ended)
    })
}

pub async fn screen(
    Extension(visitor): Extension<Visitor>,
    Path(vm): Path<Name>,
    Query(scope): Query<Scope>,
    upgrade: WebSocketUpgrade,
) -> Response {
    accept(upgrade, visitor, async move |client, mut socket| {
        let ended = match client.in_project(scope.project.as_ref()).vnc(&vm).await {
            Ok(guest) => join(&mut socket, guest).await,
            Err(error) => Err(error.into()),
        };
        (socket, ended)
    })
}

/// A browser has only six connections to a host for calls, so the watches of a few tabs would take them all.
pub async fn watch(
    Extension(visitor): Extension<Visitor>,
    RawQuery(query): RawQuery,
    upgrade: WebSocketUpgrade,
) -> Response {
    accept(upgrade, visitor, async move |client, mut socket| {
        let serve = async {
            let mut lines =
                client.forward(Method::GET, "watch", &query.unwrap_or_default(), Vec::new()).await?;
            loop {
                tokio::select! {
                    piece = tokio::time::timeout(LONGEST_SILENCE, lines.chunk()) => match piece?? {
                        Some(piece) => socket.send(Message::Binary(piece)).await?,
                        None => return Ok(()),
                    },
                    // A page sends nothing but its goodbye.
                    _ = socket.recv() => return Ok(()),
                }
            }
        };
        let ended: Ended = serve.await;
        (socket, ended)
    })
}
