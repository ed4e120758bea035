//! The rows of events. One command may have touched several projects, so each row is judged by its own object.

use hostler_api::wire::EventView;

use super::{Viewer, rfc3339};
use crate::records::Event;

impl Viewer<'_> {
    /// `object` is a path such as `vm/web`, or a kind.
    pub fn rows_of(&self, event: &Event, object: Option<&str>) -> Vec<EventView> {
        if self.caller.is_confined() && event.at < self.records.start_of(&self.caller.project) {
            return Vec::new();
        }
        let is_meant =
            |own: &str| object.is_none_or(|object| own == object || own.split('/').next() == Some(object));
        let objects =
            event.entries.iter().flat_map(|entry| entry.objects.iter().map(move |object| (entry, object)));
        objects
            .filter(|(entry, object)| is_meant(object) && self.is_in_scope(entry.project_of(object)))
            .map(|(entry, object)| EventView {
                number: event.number,
                time: rfc3339(event.at),
                actor: event.actor.clone(),
                action: entry.action.clone(),
                object: object.clone(),
                project: entry.project_of(object).cloned(),
                message: entry.message.clone(),
            })
            .collect()
    }
}
