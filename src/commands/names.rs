//! Arguments that name something. Each takes `KIND/NAME` too, as Hostler prints it, and is completed from the cluster.

use clap::Arg;
use clap_complete::ArgValueCompleter;
use hostler_api::wire::Collection;
use hostler_model::kinds::Kind;
use hostler_model::problem::Invalid;
use hostler_model::value::{Name, Reference};

use super::completion;
use super::targets::Topic;

pub const VM: Topic = Topic::Views(Collection::Resources(Kind::Vm));
pub const VOLUME: Topic = Topic::Views(Collection::Resources(Kind::Volume));
pub const NETWORK: Topic = Topic::Views(Collection::Resources(Kind::Network));
pub const SHARE: Topic = Topic::Views(Collection::Resources(Kind::Share));
pub const REPOSITORY: Topic = Topic::Views(Collection::Resources(Kind::Repository));
pub const PROJECT: Topic = Topic::Views(Collection::Resources(Kind::Project));
pub const NODE: Topic = Topic::Views(Collection::Nodes);
pub const REQUEST: Topic = Topic::Views(Collection::Requests);
pub const SNAPSHOT: Topic = Topic::Snapshots;
pub const USER: Topic = Topic::Users;
pub const TRASHED: Topic = Topic::Trash;

/// A name may hold a `/` itself, so only the expected kind is taken off, and only once.
pub fn without_kind(topic: Topic, text: &str) -> &str {
    let printed_as = if topic == TRASHED { VOLUME } else { topic };
    match text.split_once('/') {
        Some((kind, name)) if kind.trim().parse() == Ok(printed_as) && !name.is_empty() => name,
        _ => text,
    }
}

/// For `#[arg(name_of = VM)]`.
pub trait NameArg {
    /// The argument is a [`Name`].
    fn name_of(self, topic: Topic) -> Self;
    /// The argument is a [`Reference`].
    fn reference_to(self, topic: Topic) -> Self;
    /// Completes the argument, and leaves its type as it is.
    fn completed_by(self, topic: Topic) -> Self;
}

impl NameArg for Arg {
    fn name_of(self, topic: Topic) -> Self {
        let parse = move |text: &str| -> Result<Name, Invalid> { without_kind(topic, text).parse() };
        self.value_parser(parse).completed_by(topic)
    }

    fn reference_to(self, topic: Topic) -> Self {
        let parse = move |text: &str| -> Result<Reference, Invalid> { without_kind(topic, text).parse() };
        self.value_parser(parse).completed_by(topic)
    }

    fn completed_by(self, topic: Topic) -> Self {
        self.add(ArgValueCompleter::new(move |typed: &std::ffi::OsStr| {
            completion::names(topic, &typed.to_string_lossy())
        }))
    }
}
