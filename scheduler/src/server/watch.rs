//! The route that streams changes: first all that exists, and then each change as it is committed or reported.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use hostler_api::wire::{Collection, WatchOptions};
use hostler_model::placement::Selector;
use hostler_model::value::Reference;
use tokio::sync::mpsc;

use super::access::Peer;
use super::lists::VIEWS_PER_JOB;
use super::{Refusal, State, Who, aside, read_query, read_word};
use crate::replica::{Interest, WatcherId};
use crate::view::{Member, Subject};

pub(super) const MEDIA_TYPE: &str = "application/x-ndjson";
const ALIVE_EVERY: Duration = Duration::from_secs(15);
/// The most lines that are written at once.
const LINES_PER_WRITE: usize = 256;

struct Stream {
    service: State,
    id: WatcherId,
    lines: mpsc::Receiver<Bytes>,
    /// What existed at the start and has yet to be queued, with the first last. `None` once the watcher has been told so.
    unsent: Option<Vec<(Subject, Collection)>>,
}

impl Stream {
    /// `None` when the stream is over. What exists is queued only as fast as the client reads it.
    async fn next(&mut self) -> Option<Vec<u8>> {
        while self.lines.is_empty()
            && let Some(mut unsent) = self.unsent.take()
        {
            let (id, mut some) = (self.id, unsent.split_off(unsent.len().saturating_sub(VIEWS_PER_JOB)));
            some.reverse();
            self.unsent = (!some.is_empty()).then_some(unsent);
            let queue = self.service.state_thread.read(move |replica| {
                replica.send_present(id, &some);
                Ok(())
            });
            queue.await.ok()?;
        }
        let mut lines = Vec::new();
        match tokio::time::timeout(ALIVE_EVERY, self.lines.recv_many(&mut lines, LINES_PER_WRITE)).await {
            Ok(0) => None,
            Ok(_) => Some(lines.concat()),
            Err(_) => Some(WatcherId::alive().into()),
        }
    }
}

pub(super) async fn watch(
    service: State,
    Extension(caller): Who,
    Extension(peer): Extension<Peer>,
    uri: Uri,
) -> Result<Response, Refusal> {
    let WatchOptions { kinds, selector, name, changes_only } = read_query(&uri)?;
    let selector: Selector = selector.as_deref().map(read_word).transpose()?.unwrap_or_default();
    let named = kinds
        .map(|kinds| kinds.split(',').map(read_word).collect::<Result<Vec<Collection>, _>>())
        .transpose()?;
    let collections: Vec<_> =
        Collection::all().filter(|own| named.as_ref().is_none_or(|named| named.contains(own))).collect();

    let interest =
        Interest { collections: collections.clone(), selector: selector.clone(), name: name.clone() };
    let watcher = caller.clone();
    let (id, lines) =
        service.state_thread.read(move |replica| Ok(replica.add_watcher(&watcher, interest))).await?;
    let mut unsent = Vec::new();
    for collection in collections.into_iter().filter(|_| !changes_only) {
        let selector = selector.clone();
        let mut all = service.view(&caller, move |viewer| Ok(viewer.members(collection, &selector))).await?;
        if let Some(Reference::Name(name)) = name.clone().map(Reference::from) {
            all.retain(|member| member.name == name);
        }
        let sorted = aside(move || Member::first(all, None, usize::MAX)).await?;
        unsent.extend(sorted.into_iter().map(|member| (member.subject, collection)));
    }
    unsent.reverse();

    let stream = Stream { service: service.clone(), id, lines, unsent: Some(unsent) };
    let pieces = futures_util::stream::unfold(stream, async |mut stream| {
        Some((Ok::<_, Infallible>(stream.next().await?), stream))
    });
    let pieces = pieces.take_until(async move { peer.until_revoked(&service).await });
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(pieces)).into_response())
}
