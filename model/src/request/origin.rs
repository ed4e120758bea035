//! Where a resource's fields stand in its file.

use std::collections::HashMap;

use crate::problem::Position;

#[derive(Clone, Debug)]
pub(super) struct Origin {
    at: Position,
    fields: HashMap<String, Position>,
}

impl Origin {
    pub fn new(at: Position) -> Self {
        Self { at, fields: HashMap::new() }
    }

    pub fn note(&mut self, field: impl Into<String>, at: Position) {
        self.fields.insert(field.into(), at);
    }

    /// The position of a dotted path, or of the nearest thing around it that was written.
    pub fn position_of(&self, field: &str) -> Position {
        let mut paths =
            std::iter::successors(Some(field), |path| path.rsplit_once('.').map(|(outer, _)| outer));
        paths.find_map(|path| self.fields.get(path)).copied().unwrap_or(self.at)
    }
}
