//! Reads documents into requests, expanding the short form. References are left to [`super::check`].

mod dependency;
mod nodes;
mod vm;

use super::{Request, Resource, StatedNode, canonical, keys};
use crate::document::{self, Node, Value};
use crate::fields::{Fields, Origin, Result};
use crate::kinds::{
    BackupPolicy, Firewall, Kind, Network, Nic, Power, Project, Repository, Share, Spec, StatedSpec, Type,
    Volume,
};
use crate::limits;
use crate::placement::read_annotations;
use crate::problem::{Invalid, Position, Problem, quote, suggest};
use crate::value::{Id, Name, Reference, fold};
use dependency::Dependency;

/// A request whose resources are still in the file's order.
pub(super) struct Draft {
    pub at: Position,
    pub request: Request,
    pub origins: Vec<Origin>,
    pub node_origins: Vec<Origin>,
}

impl Draft {
    /// The nodes' origins follow those of the resources.
    pub fn into_sorted(mut self) -> (Request, Vec<Origin>) {
        let mut origins;
        let mut pairs: Vec<_> = self.request.resources.into_iter().zip(self.origins).collect();
        pairs.sort_by_cached_key(|(resource, _)| (resource.kind(), resource.title().natural_order()));
        (self.request.resources, origins) = pairs.into_iter().unzip::<_, _, _, Vec<_>>();

        let mut pairs: Vec<_> = self.request.nodes.into_iter().zip(self.node_origins).collect();
        pairs.sort_by_cached_key(|(node, _)| node.title().natural_order());
        let (nodes, node_origins): (_, Vec<_>) = pairs.into_iter().unzip();
        self.request.nodes = nodes;
        origins.extend(node_origins);
        (self.request, origins)
    }
}

/// An item of `spec`, read as far as every type is alike.
struct Listed<'a> {
    fields: Fields<'a>,
    /// The resource's metadata. Its spec is not filled in yet.
    resource: Resource,
    deleted: bool,
    dependencies: Vec<Dependency>,
}

/// The resources of one request so far.
struct Expansion<'a> {
    resources: Vec<Resource>,
    origins: Vec<Origin>,
    replica_bytes: &'a mut usize,
}

impl Expansion<'_> {
    fn is_past_a_limit(&self) -> bool {
        self.resources.len() > limits::RESOURCES || *self.replica_bytes > limits::BYTES
    }

    fn push(&mut self, resource: Resource, origin: Origin) -> Result<()> {
        let at = origin.position_of("count");
        self.resources.push(resource);
        self.origins.push(origin);
        if self.resources.len() > limits::RESOURCES {
            return Err(too_many(at));
        }
        Ok(())
    }

    /// Counts the resources from `first` on, which `count` made, against the file's size.
    fn charge_replica(&mut self, first: usize, at: Position) -> Result<()> {
        let sizes = self
            .resources
            .iter()
            .skip(first)
            .map(|made| canonical::resource(made, crate::fields::Secrets::Shown).to_string().len());
        *self.replica_bytes += sizes.sum::<usize>();
        if *self.replica_bytes > limits::BYTES { Err(document::too_large(at)) } else { Ok(()) }
    }
}

fn too_many(at: Position) -> Problem {
    let limit = limits::RESOURCES;
    Problem::at(
        at,
        format!("this is past the limit of {limit} resources in a request, with `count` expanded; split it"),
    )
}

#[derive(Default)]
pub(super) struct Reader {
    pub problems: Vec<Problem>,
    /// The size of what `count` has made.
    pub replica_bytes: usize,
}

impl Reader {
    pub fn file(&mut self, documents: &[Node]) -> Vec<Draft> {
        let mut drafts = Vec::new();
        for node in documents.iter().flat_map(requests_in) {
            if self.problems.len() >= limits::PROBLEMS || self.replica_bytes > limits::BYTES {
                break;
            }
            match self.request(node) {
                Ok(draft) => drafts.extend(draft),
                Err(problem) => self.problems.push(problem),
            }
        }
        if drafts.is_empty() && self.problems.is_empty() {
            self.problems
                .push(Problem::at(Position::START, "the file holds no request; begin one with `spec:`"));
        }
        drafts
    }

    /// Notes the first problem of each resource, and then returns no draft.
    fn request(&mut self, node: &Node) -> Result<Option<Draft>> {
        let fields = request_fields(node)?;
        let id = fields.read("id", Node::parse)?;
        let id_is_default = id.is_none() || fields.read("id_is_default", Node::flag)?.unwrap_or_default();
        let annotations = fields.read("annotations", read_annotations)?.unwrap_or_default();
        let spec = fields.need("spec")?;
        let items = spec.items()?;
        if let Some(extra) = items.get(limits::RESOURCES) {
            return Err(too_many(extra.at));
        }

        let known = self.problems.len();
        let (node_items, items): (Vec<_>, Vec<_>) = items.iter().partition(|item| nodes::is_node(item));
        let nodes = node_items
            .into_iter()
            .filter_map(|item| nodes::read(item).map_err(|problem| self.problems.push(problem)).ok());
        let (nodes, node_origins): (Vec<_>, _) = nodes.unzip();
        let listed: Vec<_> = items
            .into_iter()
            .filter_map(|item| listed(item).map_err(|problem| self.problems.push(problem)).ok())
            .collect();
        dependency::refuse_cycles(&listed)?;
        let mut expansion =
            Expansion { resources: Vec::new(), origins: Vec::new(), replica_bytes: &mut self.replica_bytes };
        for item in &listed {
            self.problems.extend(expand(item, &mut expansion).err());
            if expansion.is_past_a_limit() || self.problems.len() >= limits::PROBLEMS {
                break;
            }
        }
        if self.problems.len() > known {
            return Ok(None);
        }

        let first = listed.iter().find(|item| item.resource.kind() == Kind::Vm).or(listed.first());
        let Some(id) = id
            .or_else(|| first.map(|item| item.resource.title()))
            .or_else(|| nodes.first().map(StatedNode::title))
        else {
            return Err(spec.problem("`spec` is empty; list a resource, or give the request an `id`"));
        };
        let request = Request { id, id_is_default, annotations, resources: expansion.resources, nodes };
        Ok(Some(Draft {
            at: fields.get("id").map_or(node.at, |id| id.at),
            request,
            origins: expansion.origins,
            node_origins,
        }))
    }
}

/// JSON has no `---`, so an array holds several requests.
pub(super) fn requests_in(document: &Node) -> &[Node] {
    match &document.value {
        Value::List(items) => items,
        Value::Map(entries) if entries.is_empty() => &[],
        _ => std::slice::from_ref(document),
    }
}

fn request_fields(node: &Node) -> Result<Fields<'_>> {
    for entry in node.entries()? {
        let message = match fold(&entry.key).as_str() {
            "type" => "this is a resource, not a request; list it under `spec:`",
            "params" => "the client resolves `params`; send what `hostler validate -o json` prints",
            _ => continue,
        };
        return Err(Problem::at(entry.at, message));
    }
    Fields::of(node, "request", &[keys::REQUEST])
}

fn is_type_key(key: &str) -> bool {
    key == "type" || fold(key) == "type"
}

/// A `type` without its optional prefix.
fn short_type(node: &Node) -> Result<&str> {
    let text = node.text()?.trim();
    Ok(match text.split_once('/') {
        Some((prefix, rest)) if fold(prefix) == "resource" => rest,
        _ => text,
    })
}

fn r#type(node: &Node) -> Result<Type> {
    let text = short_type(node)?;
    text.parse().map_err(|_: Invalid| {
        node.problem(format!(
            "unknown type {}; {}",
            quote(text),
            suggest(text, &[Type::WORDS, &[StatedNode::TYPE]].concat())
        ))
    })
}

fn listed(node: &Node) -> Result<Listed<'_>> {
    let Some(entry) = node.entries()?.iter().find(|entry| is_type_key(&entry.key)) else {
        // A misspelt `type` is better reported as that.
        let every_key: Vec<_> = Type::ALL.iter().copied().flat_map(keys::of).copied().collect();
        Fields::of(node, "resource", &every_key)?;
        return Err(node.problem("this resource has no `type`; add one such as `type: vm/kvm`"));
    };
    let r#type = r#type(&entry.value)?;
    let fields = Fields::of(node, r#type.as_str(), keys::of(r#type))?;
    let resource = identity(&fields, r#type)?;
    if resource.id.is_none() && resource.name.is_none() {
        return Err(node.problem(format!(
            "this {type} has no `name` or `id`; give it one, so that applying again finds it"
        )));
    }
    let deleted = match fields.get("status") {
        Some(status) if fold(status.text()?) == "deleted" => true,
        Some(status) => check_status(status, r#type).map(|()| false)?,
        None => false,
    };
    let dependencies = dependency::read(&fields, r#type)?;
    Ok(Listed { fields, resource, deleted, dependencies })
}

fn check_status(node: &Node, r#type: Type) -> Result<()> {
    let (text, words) = (node.text()?, r#type.kind().statuses());
    let synonyms = if r#type == Type::Vm { Power::SYNONYMS } else { &[] };
    if words.iter().chain(synonyms).any(|word| *word == fold(text)) {
        return Ok(());
    }
    let remedy = suggest(text, &[words, &["deleted"]].concat());
    Err(node.problem(format!("a {} cannot have the status {}; {remedy}", r#type.kind(), quote(text))))
}

fn id_and_name(fields: &Fields<'_>) -> Result<(Option<Id>, Option<Name>)> {
    let mut id: Option<Id> = fields.read("id", Node::parse)?;
    let mut name: Option<Name> = fields.read("name", Node::parse)?;
    // A resource's name is its id when it has no other, and no other UUID could be told from an id.
    if let Some(Reference::Id(named)) = name.clone().map(Reference::from) {
        if id.is_some_and(|id| id != named) {
            return Err(fields
                .need("name")?
                .problem("this name would be taken for an id; choose one that is no UUID"));
        }
        id = Some(named);
        name = None;
    }
    Ok((id, name))
}

/// Reads `id`, `name`, `renamed_from` and `labels` into a resource that has no spec yet.
fn identity(fields: &Fields<'_>, r#type: Type) -> Result<Resource> {
    let (id, name) = id_and_name(fields)?;
    let labels = fields.read("labels", Node::labels)?.unwrap_or_default();
    let former_names = fields.list("renamed_from", limits::FORMER_NAMES)?;
    let renamed_from = former_names.iter().map(Node::parse).collect::<Result<_>>()?;
    let type_is_default = r#type == Type::FileVolume
        && fields.read("type", Node::text)?.is_none_or(|word| word.parse::<Kind>().is_ok());
    Ok(Resource {
        id,
        name,
        renamed_from,
        r#type,
        type_is_default,
        labels,
        spec: None,
        attachments: Vec::new(),
    })
}

fn expand(item: &Listed<'_>, expansion: &mut Expansion<'_>) -> Result<()> {
    let Listed { fields, resource, dependencies, .. } = item;
    let mut origin = fields.origin();
    let spec = match resource.kind() {
        Kind::Vm => return vm::expand(item, expansion),
        _ if item.deleted => None,
        Kind::Volume => Some(read_volume(fields, resource.r#type, dependencies, &mut origin)?),
        Kind::Nic => Some(read_nic(fields, dependencies, &mut origin)?),
        Kind::Network
        | Kind::Share
        | Kind::Repository
        | Kind::BackupPolicy
        | Kind::Firewall
        | Kind::Project
            if !dependencies.is_empty() =>
        {
            let kind = resource.kind();
            return Err(fields
                .need("dependencies")?
                .problem(format!("a {kind} depends on nothing; remove these")));
        }
        Kind::Network => Some(Spec::Network(Network::read(fields, resource.r#type)?)),
        Kind::Firewall => Some(Spec::Firewall(Firewall::read(fields)?.into())),
        Kind::Share => Some(Spec::Share(Share::read(fields)?)),
        Kind::Project => Some(Spec::Project(Box::new(Project::read(fields)?))),
        Kind::Repository => Some(Spec::Repository(Box::new(Repository::read(fields)?))),
        Kind::BackupPolicy => Some(Spec::BackupPolicy(Box::new(BackupPolicy::read(fields)?))),
    };
    expansion.push(Resource { spec, ..resource.clone() }, origin)
}

fn read_volume(
    fields: &Fields<'_>,
    r#type: Type,
    dependencies: &[Dependency],
    origin: &mut Origin,
) -> Result<StatedSpec> {
    let share = dependency::single(fields, "share", dependencies, origin)?;
    Volume::read(fields, r#type, share, origin).map(Spec::Volume)
}

fn read_nic(fields: &Fields<'_>, dependencies: &[Dependency], origin: &mut Origin) -> Result<StatedSpec> {
    let network = dependency::single(fields, "network", dependencies, origin)?;
    Nic::read(fields, network, origin).map(Spec::Nic)
}
