//! The route that streams changes.

use std::sync::Arc;
use std::time::Duration;

use hostler_api::wire::{WatchEvent, WatchOptions};
use reqwest::{Method, Response};

use super::endpoint::Endpoint;
use super::servers::Servers;
use super::{Client, ClientError};

/// The scheduler sends a line at least every 15 seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
/// A stream that is this old is opened again.
const LONGEST_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct WatchStream {
    servers: Arc<Servers>,
    endpoint: Arc<Endpoint>,
    response: Response,
    /// The start of a line that has not arrived whole.
    rest: Vec<u8>,
}

impl Client {
    pub(crate) async fn watch(&self, options: &WatchOptions) -> Result<WatchStream, ClientError> {
        let open = self.send(Method::GET, &["watch"], |http| http.query(options).timeout(LONGEST_LIFE));
        let (endpoint, response) = match tokio::time::timeout(LONGEST_SILENCE, open).await {
            Ok(opened) => opened?,
            Err(_) => {
                let address = self.addresses().into_iter().next().ok_or(ClientError::NoServer)?;
                return Err(ClientError::Unanswered { address, cause: "it is silent".to_owned() });
            }
        };
        Ok(WatchStream { servers: self.servers.clone(), endpoint, response, rest: Vec::new() })
    }
}

impl WatchStream {
    /// The events that have arrived since the last call, which may be none. A stream ends only with an error.
    pub async fn next(&mut self) -> Result<Vec<WatchEvent>, ClientError> {
        let ended = |cause: &dyn std::fmt::Display| ClientError::Unanswered {
            address: self.endpoint.address.clone(),
            cause: cause.to_string(),
        };
        let piece = tokio::select! {
            piece = self.response.chunk() => {
                piece.map_err(|error| self.endpoint.failure(&error))?.ok_or_else(|| ended(&"it has ended the watch"))?
            }
            () = tokio::time::sleep(LONGEST_SILENCE) => return Err(ended(&"it is silent")),
            () = self.servers.until_deposed(&self.endpoint) => return Err(ended(&"another scheduler has taken over")),
        };
        self.rest.extend_from_slice(&piece);
        let Some(last) = piece.iter().rposition(|byte| *byte == b'\n') else { return Ok(Vec::new()) };
        let unfinished = self.rest.split_off(self.rest.len() - piece.len() + last + 1);
        let lines = std::mem::replace(&mut self.rest, unfinished);
        let events = serde_json::Deserializer::from_slice(&lines).into_iter();
        events.collect::<Result<_, _>>().map_err(|error| ended(&error))
    }
}
