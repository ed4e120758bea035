//! How a workflow shows a person what it is doing.

use hostler_api::wire::Transit;

/// Is told how many bytes of a copy are done.
pub type CopyProgress = Box<dyn FnMut(u64) + Send>;

/// Whatever shows text must first make it safe, as [`mask::printable`](crate::mask::printable) does for a terminal.
pub trait Frontend: Sync {
    /// Shows a line of news, or a warning.
    fn say(&self, text: &str);

    /// Begins to show resources that are on their way to their specs.
    fn follow_resources(&self) -> Box<dyn RowDisplay>;

    /// Begins to show VMs and volumes that are moving.
    fn follow_moves(&self) -> Box<dyn RowDisplay>;

    /// Begins to show a copy of `length` bytes. `doing` is a word such as "importing".
    fn follow_copy(&self, doing: &'static str, length: u64) -> CopyProgress;
}

/// Shows a list whose rows change. It ends when it is dropped.
pub trait RowDisplay: Send {
    /// Shows a line of news, without disturbing the list.
    fn say(&self, text: &str);

    /// The rows are the same resources each time, in the same order.
    fn show(&mut self, rows: &[Row]);
}

/// Where one resource stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Such as `vm/web`.
    pub title: String,
    pub state: String,
    /// How far its migration has come, while one is under way.
    pub transit: Option<Transit>,
    pub is_done: bool,
}
