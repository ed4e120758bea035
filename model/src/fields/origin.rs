//! Where a resource's fields stand in its file.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::problem::Position;

#[derive(Clone, Debug)]
pub(crate) struct Origin {
    at: Position,
    fields: HashMap<Cow<'static, str>, Position>,
}

impl Origin {
    pub fn new(at: Position, fields: impl IntoIterator<Item = (&'static str, Position)>) -> Self {
        Self { at, fields: fields.into_iter().map(|(field, at)| (field.into(), at)).collect() }
    }

    pub fn note(&mut self, field: impl Into<Cow<'static, str>>, at: Position) {
        self.fields.insert(field.into(), at);
    }

    /// The position of a dotted path, or of the nearest thing around it that was written.
    pub fn position_of(&self, field: &str) -> Position {
        let mut paths =
            std::iter::successors(Some(field), |path| path.rsplit_once('.').map(|(outer, _)| outer));
        paths.find_map(|path| self.fields.get(path)).copied().unwrap_or(self.at)
    }
}
