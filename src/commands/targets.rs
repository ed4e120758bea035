//! The words with which `get`, `describe`, `delete`, `wait`, `edit` and `label` say what they are about.

use std::str::FromStr;

use anyhow::Result;
use clap_complete::ArgValueCompleter;
use hostler_api::wire::{ApiError, Collection, ErrorCode, View};
use hostler_client::error::bad_input;
use hostler_client::{Client, ClientError};
use hostler_model::placement::Selector;
use hostler_model::problem::{Invalid, quote, suggest};
use hostler_model::value::{Name, fold};

use super::completion;
use super::names::without_kind;
use crate::terminal::output::note;

/// Something that can be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Views(Collection),
    Snapshots,
    Backups,
    Images,
    Events,
    Users,
    Trash,
}

impl Topic {
    const OTHERS: [Self; 6] =
        [Self::Snapshots, Self::Backups, Self::Images, Self::Events, Self::Users, Self::Trash];

    pub fn all() -> impl Iterator<Item = Self> {
        Collection::all().map(Self::Views).chain(Self::OTHERS)
    }

    pub fn singular(self) -> &'static str {
        match self {
            Self::Views(collection) => collection.singular(),
            Self::Snapshots => "snapshot",
            Self::Backups => "backup",
            Self::Images => "image",
            Self::Events => "event",
            Self::Users => "user",
            Self::Trash => "trash",
        }
    }

    pub fn plural(self) -> String {
        match self {
            Self::Views(collection) => collection.plural(),
            Self::Trash => self.singular().to_owned(),
            _ => format!("{}s", self.singular()),
        }
    }
}

impl FromStr for Topic {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let word = fold(text);
        let other = Self::OTHERS.into_iter().find(|topic| word == topic.singular() || word == topic.plural());
        other.or(text.parse().ok().map(Self::Views)).ok_or_else(|| {
            let plurals: Vec<_> = Self::all().map(Self::plural).collect();
            let remedy = suggest(text, &Vec::from_iter(plurals.iter().map(String::as_str)));
            Invalid(format!("unknown kind {}; {remedy}", quote(text)))
        })
    }
}

/// Some of one kind. Without names, all of that kind are meant.
pub struct Wanted<T> {
    pub kind: T,
    pub names: Vec<Name>,
}

/// Reads `KIND[,KIND…] [NAME…]`, or `KIND/NAME…`.
pub fn read(words: &[String]) -> Result<Vec<Wanted<Topic>>, Invalid> {
    let Some((first, rest)) = words.split_first() else {
        return Err(Invalid("nothing is named; write `KIND NAME` or `KIND/NAME`, as in `vm/web`".to_owned()));
    };
    let mut wanted = Vec::<Wanted<Topic>>::new();
    if first.contains('/') {
        for word in words {
            let (kind, name) = word.split_once('/').ok_or_else(|| {
                Invalid(format!(
                    "{} has no kind, though {} has; write each as KIND/NAME",
                    quote(word),
                    quote(first)
                ))
            })?;
            let (kind, name) = (kind.parse()?, name.parse()?);
            match wanted.iter_mut().find(|own| own.kind == kind) {
                Some(own) => own.names.push(name),
                None => wanted.push(Wanted { kind, names: vec![name] }),
            }
        }
        return Ok(wanted);
    }
    for word in first.split(',') {
        let kinds = match fold(word).as_str() {
            "all" => Collection::all().filter(|own| !own.is_of_cluster()).map(Topic::Views).collect(),
            _ => vec![word.parse()?],
        };
        for kind in kinds {
            let names = rest.iter().map(|name| without_kind(kind, name).parse()).collect::<Result<_, _>>()?;
            if wanted.iter().all(|own| own.kind != kind) {
                wanted.push(Wanted { kind, names });
            }
        }
    }
    Ok(wanted)
}

/// The same, for a command that takes only resources, nodes and requests.
pub fn read_resources(words: &[String]) -> Result<Vec<Wanted<Collection>>> {
    let narrow = |Wanted { kind, names }| match kind {
        Topic::Views(kind) => Ok(Wanted { kind, names }),
        other => Err(bad_input(format!(
            "this command takes resources, nodes and requests; list {0} with `hostler get {0}`",
            other.plural()
        ))),
    };
    read(words).map_err(bad_input)?.into_iter().map(narrow).collect()
}

pub fn not_found(kind: &str, name: &Name) -> ClientError {
    ApiError::new(ErrorCode::NotFound, format!("there is no {kind} \"{name}\"")).into()
}

/// Across projects, a name can stand for several.
pub async fn fetch(
    client: &Client,
    kind: Collection,
    names: &[Name],
    selector: Option<&Selector>,
) -> Result<Vec<View>> {
    if names.is_empty() {
        return Ok(client.select(kind, selector).await?);
    }
    let everywhere = if client.spans_projects() { Some(client.list(kind).await?) } else { None };
    let mut views = Vec::<View>::new();
    for name in names {
        let found = match &everywhere {
            Some(all) => {
                all.iter().filter(|view| view.name == *name || view.id == name.as_str()).cloned().collect()
            }
            None => vec![client.get(kind, name).await?],
        };
        if found.is_empty() {
            return Err(not_found(kind.singular(), name).into());
        }
        for view in found {
            views.extend(
                views
                    .iter()
                    .all(|other| (&other.project, &other.id) != (&view.project, &view.id))
                    .then_some(view),
            );
        }
    }
    Ok(views)
}

#[derive(clap::Args)]
pub struct Targets {
    /// A kind such as `vm` or `vm,volumes` and then any names or ids, or else each as KIND/NAME
    #[arg(value_name = "KIND|NAME", required = true, add = ArgValueCompleter::new(completion::targets))]
    pub words: Vec<String>,
    /// Choose those with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
}

pub fn refuse_names_with_selector<T>(wanted: &[Wanted<T>], selector: Option<&Selector>) -> Result<()> {
    match selector.is_some() && wanted.iter().any(|own| !own.names.is_empty()) {
        true => Err(bad_input("names and --selector cannot be used together; keep one")),
        false => Ok(()),
    }
}

impl Targets {
    pub fn topics(&self) -> Result<Vec<Wanted<Topic>>> {
        let wanted = read(&self.words).map_err(bad_input)?;
        refuse_names_with_selector(&wanted, self.selector.as_ref()).map(|()| wanted)
    }

    pub fn resources(&self) -> Result<Vec<Wanted<Collection>>> {
        let wanted = read_resources(&self.words)?;
        refuse_names_with_selector(&wanted, self.selector.as_ref()).map(|()| wanted)
    }

    /// All are found before any is changed, so that a slip in one name changes none.
    pub async fn find(
        &self,
        client: &Client,
        wanted: &[Wanted<Collection>],
    ) -> Result<Vec<(Collection, View)>> {
        let mut found = Vec::new();
        for Wanted { kind, names } in wanted {
            found.extend(
                fetch(client, *kind, names, self.selector.as_ref())
                    .await?
                    .into_iter()
                    .map(|view| (*kind, view)),
            );
        }
        if found.is_empty() {
            note(format_args!("There are no {}.", self.title(wanted.iter().map(|own| own.kind.plural()))));
        }
        Ok(found)
    }

    /// Such as `vms or volumes with tier=web`.
    pub fn title(&self, plurals: impl Iterator<Item = String>) -> String {
        let matching = self.selector.as_ref().map(|selector| format!(" with {selector}")).unwrap_or_default();
        Vec::from_iter(plurals).join(" or ") + &matching
    }
}
