//! Keeps a copy of some views up to date through the scheduler's watch, and through its outages.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use hostler_api::wire::{Phase, View, WatchEvent, WatchOptions};
use hostler_model::value::ProjectName;

use crate::http::WatchStream;
use crate::{Client, ClientError};

const RETRY: Duration = Duration::from_millis(250);

/// A request's id is its name, which is unique only within its project.
type Key = (Option<ProjectName>, String, String);

fn key_of(view: &View) -> Key {
    (view.project.clone(), view.kind().to_owned(), view.id.clone())
}

fn gone(view: View) -> View {
    View { phase: Phase::Deleted, message: String::new(), ..view }
}

/// One view as it is now, with the phase `Deleted` if it has gone, and as it was before.
pub struct Changed {
    pub now: View,
    pub before: Option<View>,
}

pub struct Feed {
    client: Client,
    options: WatchOptions,
    stream: Option<WatchStream>,
    known: HashMap<Key, View>,
    /// Until a new stream has sent all that exists, these are the views that it has not sent.
    unconfirmed: Option<HashSet<Key>>,
    has_answered: bool,
}

impl Feed {
    pub fn new(client: &Client, options: WatchOptions) -> Self {
        Self {
            client: client.clone(),
            options,
            stream: None,
            known: HashMap::new(),
            unconfirmed: None,
            has_answered: false,
        }
    }

    /// All that exists, as of the last call of [`Self::next`].
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.known.values()
    }

    /// The first call returns all that exists, which may be nothing. Each later one waits for a change.
    pub async fn next(&mut self, say: impl Fn(&str)) -> Result<Vec<Changed>, ClientError> {
        let mut changes = Vec::new();
        let mut is_outage = false;
        loop {
            match self.read(&mut changes).await {
                Ok(()) if self.unconfirmed.is_some() => {}
                Ok(()) if changes.is_empty() && self.has_answered => is_outage = false,
                Ok(()) => break,
                Err(error) if error.is_passing() && self.has_answered => {
                    // A stream also ends when its reader has fallen behind, which is no news.
                    if self.stream.take().is_none() && !std::mem::replace(&mut is_outage, true) {
                        say(&format!("{error}; trying again"));
                    }
                    tokio::time::sleep(RETRY).await;
                }
                Err(error) => return Err(error),
            }
        }
        self.has_answered = true;
        Ok(changes)
    }

    async fn read(&mut self, changes: &mut Vec<Changed>) -> Result<(), ClientError> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            closed => {
                self.unconfirmed = Some(self.known.keys().cloned().collect());
                closed.insert(self.client.watch(&self.options).await?)
            }
        };
        for event in stream.next().await? {
            match event {
                WatchEvent::Changed(now) => {
                    let key = key_of(&now);
                    self.unconfirmed.as_mut().map(|keys| keys.remove(&key));
                    let before = self.known.insert(key, (*now).clone());
                    changes.extend((before.as_ref() != Some(&now)).then_some(Changed { now: *now, before }));
                }
                WatchEvent::Deleted(last) => changes.extend(self.forget(&key_of(&last))),
                WatchEvent::Synced => {
                    for key in self.unconfirmed.take().into_iter().flatten() {
                        changes.extend(self.forget(&key));
                    }
                }
                WatchEvent::Alive => {}
            }
        }
        Ok(())
    }

    fn forget(&mut self, key: &Key) -> Option<Changed> {
        self.known.remove(key).map(|last| Changed { now: gone(last.clone()), before: Some(last) })
    }
}
