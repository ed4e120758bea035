//! Tells watchers what each update has changed.
//!
//! The views that an update may change are built before and after it, once for all watchers who see the same. So nothing
//! is kept for a watcher but its queue.

use std::collections::BTreeMap;

use axum::body::Bytes;
use foldhash::HashSet;
use hostler_api::wire::{Collection, View, WatchEvent};
use hostler_model::placement::Selector;
use hostler_model::value::Name;
use tokio::sync::mpsc;

use super::{Replica, Update};
use crate::authorize::Caller;
use crate::view::Subject;

/// A watcher that falls this many changes behind is dropped, and begins again.
const BACKLOG: usize = 50_000;

/// What a watcher has asked for.
pub struct Interest {
    pub collections: Vec<Collection>,
    pub selector: Selector,
    pub name: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatcherId(u64);

struct Watcher {
    interest: Interest,
    lines: mpsc::Sender<Bytes>,
}

/// The watchers who are shown the same views.
struct Audience {
    caller: Caller,
    watchers: BTreeMap<WatcherId, Watcher>,
}

#[derive(Default)]
pub(super) struct Watchers {
    audiences: Vec<Audience>,
}

/// For each audience, what an update may change, with its view if the audience could see it.
pub(super) type Before = Vec<Vec<(Subject, Collection, Option<View>)>>;

impl Interest {
    fn covers(&self, collection: Collection, view: &View) -> bool {
        self.collections.contains(&collection)
            && self.selector.matches(&view.labels)
            && self.name.as_ref().is_none_or(|name| *name == view.name || name.as_str() == view.id)
    }
}

fn line(event: &WatchEvent) -> Bytes {
    let mut line = serde_json::to_vec(event).unwrap_or_default();
    line.push(b'\n');
    line.into()
}

impl WatcherId {
    pub fn alive() -> Bytes {
        line(&WatchEvent::Alive)
    }
}

impl Replica {
    /// The stream ends when its watcher is dropped, or this scheduler ceases to lead.
    pub fn add_watcher(&mut self, caller: &Caller, interest: Interest) -> (WatcherId, mpsc::Receiver<Bytes>) {
        let (id, (lines, received)) = (WatcherId(rand::random()), mpsc::channel(BACKLOG));
        let sight = |caller: &Caller| (caller.project.clone(), caller.is_confined(), caller.spans_projects);
        let audiences = &mut self.watchers.audiences;
        let index = audiences
            .iter()
            .position(|audience| sight(&audience.caller) == sight(caller))
            .unwrap_or_else(|| {
                audiences.push(Audience { caller: caller.clone(), watchers: BTreeMap::new() });
                audiences.len() - 1
            });
        audiences[index].watchers.insert(id, Watcher { interest, lines });
        (id, received)
    }

    /// Queues the present views of some subjects for a new watcher. They share its queue with the changes, so that it is
    /// never sent an older view after a newer one. Without subjects, it queues the word that all have been sent.
    pub fn send_present(&mut self, id: WatcherId, subjects: &[(Subject, Collection)]) {
        let mut audiences = self.watchers.audiences.iter();
        let Some(index) = audiences.position(|audience| audience.watchers.contains_key(&id)) else { return };
        let audience = &self.watchers.audiences[index];
        let (viewer, watcher) = (self.viewer(&audience.caller), &audience.watchers[&id]);
        let views = subjects.iter().filter_map(|(subject, collection)| {
            viewer.listed(subject).filter(|view| watcher.interest.covers(*collection, view))
        });
        let events = views.map(|view| WatchEvent::Changed(Box::new(view)));
        let mut events = events.chain(subjects.is_empty().then_some(WatchEvent::Synced));
        if !events.all(|event| watcher.lines.try_send(line(&event)).is_ok()) {
            drop(events);
            self.watchers.audiences[index].watchers.remove(&id);
        }
    }

    pub(super) fn views_before(&mut self, update: &Update) -> Before {
        for audience in &mut self.watchers.audiences {
            audience.watchers.retain(|_, watcher| !watcher.lines.is_closed());
        }
        self.watchers.audiences.retain(|audience| !audience.watchers.is_empty());
        if self.watchers.audiences.is_empty() {
            return Vec::new();
        }
        let touched = self.touched_by(update);
        let of_audience = |audience: &Audience| {
            let viewer = self.viewer(&audience.caller);
            let wanted: HashSet<_> =
                audience.watchers.values().flat_map(|own| &own.interest.collections).collect();
            let watched = touched.iter().filter(|(_, collection)| wanted.contains(collection));
            watched
                .map(|(subject, collection)| (subject.clone(), *collection, viewer.listed(subject)))
                .collect()
        };
        self.watchers.audiences.iter().map(of_audience).collect()
    }

    pub(super) fn tell_watchers(&mut self, before: Before) {
        let mut audiences = std::mem::take(&mut self.watchers.audiences);
        for (Audience { caller, watchers }, before) in audiences.iter_mut().zip(before) {
            let viewer = self.viewer(caller);
            let mut changes: Vec<_> = before
                .into_iter()
                .map(|(subject, collection, old)| (collection, old, viewer.listed(&subject)))
                .filter(|(_, old, new)| old != new)
                .collect();
            // A name that has passed from one to another is let go first.
            changes.sort_by_key(|(_, _, new)| new.is_some());
            for (collection, old, new) in changes {
                tell_of_change(watchers, collection, old.as_ref(), new.as_ref());
            }
        }
        self.watchers.audiences = audiences;
    }
}

fn tell_of_change(
    watchers: &mut BTreeMap<WatcherId, Watcher>,
    collection: Collection,
    old: Option<&View>,
    new: Option<&View>,
) {
    let (mut changed, mut deleted) = (None, None);
    watchers.retain(|_, Watcher { interest, lines }| {
        let [old, new] = [old, new].map(|view| view.filter(|view| interest.covers(collection, view)));
        // A project without a resource has no id of its own, and gets one when it is stated.
        let gone = old.filter(|old| new.is_none_or(|new| new.id != old.id));
        let gone = gone.map(|old| {
            deleted.get_or_insert_with(|| line(&WatchEvent::Deleted(Box::new(old.clone())))).clone()
        });
        let now = new.map(|new| {
            changed.get_or_insert_with(|| line(&WatchEvent::Changed(Box::new(new.clone())))).clone()
        });
        gone.into_iter().chain(now).all(|line| lines.try_send(line).is_ok())
    });
}
