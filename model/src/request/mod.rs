//! Requests: lists of resources that are accepted whole or not at all.
//!
//! [`RequestFile`] is the only way in, for a user's file and for the API's body alike. It expands the
//! short form, checks all that can be checked without a cluster, and puts the result in one canonical order.

mod canonical;
mod check;
mod export;
mod keys;
mod mend;
mod read;
mod resolve;
mod schema;
mod warnings;

pub use check::Outside;
pub use export::export;
pub use schema::{body_schema, schema};

use crate::fields::Origin;
use crate::kinds::{Download, Image, Kind, Spec, StatedSpec, Type};
use crate::node::StatedCapacity;
use crate::params::{Given, Settings};
use crate::placement::Annotations;
use crate::problem::{Position, Problem};
use crate::value::{Arch, Id, Labels, Name, Reference, Taint};
use crate::{document, limits};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: Name,
    /// The file states no `id`, so this one comes from a resource's name.
    pub id_is_default: bool,
    pub annotations: Annotations,
    /// Sorted by kind, so that each comes after what it uses, and then by name.
    pub resources: Vec<Resource>,
    /// Sorted by name.
    pub nodes: Vec<StatedNode>,
}

impl Request {
    /// Whether it lists anything that belongs to the cluster, and to no project.
    pub fn states_part_of_cluster(&self) -> bool {
        !self.nodes.is_empty() || self.resources.iter().any(|resource| resource.kind().is_of_cluster())
    }
}

/// What a request says of a node. It has an id, a name or both.
#[derive(Clone, Debug, PartialEq)]
pub struct StatedNode {
    pub id: Option<Id>,
    pub name: Option<Name>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: Option<bool>,
    /// This and `capacity` describe a node that is only imagined.
    pub arch: Option<Arch>,
    pub capacity: Option<StatedCapacity>,
}

impl StatedNode {
    pub const TYPE: &str = "node";

    /// The node's name, or else its id.
    pub fn title(&self) -> Name {
        title(self.name.as_ref(), self.id)
    }

    /// The surest way to refer to it.
    pub fn reference(&self) -> Reference {
        self.id.map_or_else(|| Reference::Name(self.title()), Reference::Id)
    }
}

fn title(name: Option<&Name>, id: Option<Id>) -> Name {
    name.cloned().unwrap_or_else(|| id.unwrap_or(Id(uuid::Uuid::nil())).into())
}

/// A resource as a request states it. It has an id, a name or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub id: Option<Id>,
    pub name: Option<Name>,
    /// The names that it may have in the cluster still.
    pub renamed_from: Vec<Name>,
    pub r#type: Type,
    /// It is a volume whose `type` is left out, or is just `volume`. It has no say in where the volume is once that exists.
    pub type_is_default: bool,
    pub labels: Labels,
    /// `None` asks for deletion.
    pub spec: Option<StatedSpec>,
    /// A VM's `dependencies`, when only the cluster can tell which are volumes and which are NICs.
    pub attachments: Vec<Id>,
}

impl Resource {
    pub fn kind(&self) -> Kind {
        self.r#type.kind()
    }

    /// A volume's image, or a VM's CD-ROMs, where those have a URL.
    pub fn downloads_mut(&mut self) -> impl Iterator<Item = &mut Download> {
        let images = match &mut self.spec {
            Some(Spec::Volume(volume)) => volume.image.as_mut_slice(),
            Some(Spec::Vm(vm)) => &mut vm.hardware.cdroms,
            _ => &mut [],
        };
        images
            .iter_mut()
            .filter_map(|image| if let Image::Url(download) = image { Some(&mut **download) } else { None })
    }

    /// The resource's name, or else its id.
    pub fn title(&self) -> Name {
        title(self.name.as_ref(), self.id)
    }

    /// The surest way to refer to it.
    pub fn reference(&self) -> Reference {
        self.id.map_or_else(|| Reference::Name(self.title()), Reference::Id)
    }
}

/// The requests of one file, and where in it each of their fields came from.
#[derive(Debug)]
pub struct RequestFile {
    pub requests: Vec<Request>,
    /// References to resources that the file does not hold, and that the cluster must.
    pub outside: Vec<Outside>,
    origins: Vec<Vec<Origin>>,
}

impl RequestFile {
    /// Returns at least one request, or at least one problem. It takes no `params`, and all text as it stands.
    pub fn parse(bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        let (documents, size) = document::parse(bytes).map_err(|problem| vec![problem])?;
        Self::read(&documents, size)
    }

    /// The same for a user's file, with its parameters put in. `hide` hears each secret value.
    pub fn resolve(
        bytes: &[u8],
        settings: &Settings,
        hide: &dyn Fn(&serde_json::Value),
    ) -> Result<Self, Vec<Problem>> {
        let file = Self::foresee(bytes, settings, false, hide)?;
        file.ok_or_else(|| vec![Problem::new("a parameter's value is not known yet")])
    }

    /// As [`Self::resolve`], with stand-ins for what is [`Given::Unknown`], and with `guess` for what is not given.
    /// `None` if nothing else is wrong, but stand-ins cannot show which resources there are.
    pub fn foresee(
        bytes: &[u8],
        settings: &Settings,
        guess: bool,
        hide: &dyn Fn(&serde_json::Value),
    ) -> Result<Option<Self>, Vec<Problem>> {
        let (documents, size) = document::parse(bytes).map_err(|problem| vec![problem])?;
        let (declared, requests) = resolve::take_declarations(&documents).map_err(|problem| vec![problem])?;
        if requests.is_empty() {
            return Self::read(&[], size).map(Some);
        }
        let missing = declared.required().filter(|_| guess).map(|name| (name.to_owned(), Given::Unknown));
        let settings: Settings = missing.chain(settings.clone()).collect();
        let mut resolver =
            resolve::Resolver::new(&declared, declared.bind(&settings, hide)?, &settings, size);
        let requests: Result<Vec<_>, _> =
            requests.iter().map(|request| resolver.resolve(request, "", 0)).collect();
        // As one list, since an empty map on its own would pass for an empty document.
        let list = |requests: Vec<_>| document::Node {
            at: Position::START,
            value: document::Value::List(requests.into()),
            is_bare: false,
        };
        match requests
            .map_err(|problem| vec![problem])
            .and_then(|requests| Self::read(&[list(requests)], resolver.size))
        {
            Ok(file) => Ok(Some(file).filter(|_| !resolver.has_guessed_shape)),
            Err(mut problems) => {
                problems.retain(|problem| problem.at.is_none_or(|at| !resolver.guessed.contains(&at)));
                if problems.is_empty() || resolver.has_guessed_shape { Ok(None) } else { Err(problems) }
            }
        }
    }

    /// The names of the parameters that a file declares. A file that cannot be read has none.
    pub fn parameters_of(bytes: &[u8]) -> Vec<String> {
        let declared =
            document::parse(bytes).and_then(|(documents, _)| resolve::take_declarations(&documents));
        declared.map(|(declared, _)| declared.names().map(str::to_owned).collect()).unwrap_or_default()
    }

    fn read(documents: &[document::Node], size: usize) -> Result<Self, Vec<Problem>> {
        let mut reader = read::Reader::default();
        let mut drafts = reader.file(documents);
        let mut problems = reader.problems;
        let mut outside = Vec::new();
        if problems.is_empty() {
            outside = check::file(&mut drafts, &mut problems);
        }
        if !problems.is_empty() {
            add_hidden_problems(documents, &mut problems);
            problems.sort_by_key(|problem| problem.at);
            // The VMs that one `count` makes share their faults.
            problems.dedup_by(|later, first| later.at == first.at && later.key == first.key);
            problems.truncate(limits::PROBLEMS);
            return Err(problems);
        }
        let (requests, origins) = drafts.into_iter().map(read::Draft::into_sorted).unzip();
        let file = Self { requests, outside, origins };
        // Writing the expansion costs more than reading the file, and a small one is nowhere near the limit.
        let resources: usize = file.requests.iter().map(|request| request.resources.len()).sum();
        let is_small = resources <= 100 && size + reader.replica_bytes <= limits::BYTES / 128;
        if !is_small && file.to_json().len() > limits::BYTES {
            return Err(vec![document::too_large(Position::START)]);
        }
        Ok(file)
    }

    /// The expanded requests, with every type in full: one as an object, several as an array.
    pub fn expanded(&self) -> serde_json::Value {
        expanded(self.requests.clone())
    }

    /// The body of a call. Parsing it gives the same requests.
    pub fn to_json(&self) -> String {
        to_json(&self.requests)
    }

    /// Gives a problem that the scheduler found the position of its field in this file.
    pub fn locate(&self, problem: &mut Problem) {
        problem.at = problem.place.as_ref().and_then(|place| {
            Some(self.origins.get(place.request)?.get(place.resource)?.position_of(&place.field))
        });
    }
}

/// Reads the file again without its known faults, until it has no others.
fn add_hidden_problems(documents: &[document::Node], problems: &mut Vec<Problem>) {
    let mut mender = mend::Mender::default();
    let mut copy = mender.mend(documents, problems);
    for _ in 0..limits::PROBLEMS {
        let Some(documents) = copy.filter(|_| problems.len() < limits::PROBLEMS) else { return };
        let mut reader = read::Reader::default();
        let mut drafts = reader.file(&documents);
        let mut found = reader.problems;
        if found.is_empty() && !mender.has_lost_relations {
            check::file(&mut drafts, &mut found);
        }
        problems.extend(found.iter().filter(|problem| !mender.is_own_doing(problem)).cloned());
        copy = mender.mend(&documents, &found);
    }
}

/// The requests with every type in full: one as an object, several as an array.
pub fn expanded(mut requests: Vec<Request>) -> serde_json::Value {
    requests
        .iter_mut()
        .flat_map(|request| &mut request.resources)
        .for_each(|own| own.type_is_default = false);
    expand(&requests)
}

fn expand(requests: &[Request]) -> serde_json::Value {
    match requests {
        [request] => canonical::request(request),
        requests => requests.iter().map(canonical::request).collect(),
    }
}

/// Without white space. It is read as YAML, which allows fewer raw characters than JSON.
pub fn to_json(requests: &[Request]) -> String {
    document::portable_json(&expand(requests))
}
