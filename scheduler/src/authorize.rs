//! Who may do what. Every route, every write and every read that a caller asks for is put to [`authorize`].

use hostler_api::wire::{ApiError, ErrorCode, Role};
use hostler_model::kinds::Type;
use hostler_model::value::Id;

use crate::records::{Event, Node, Record, Request, Resource};

#[derive(Clone, Debug)]
pub struct Caller {
    /// What events call the caller.
    pub name: String,
    pub rights: Rights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    /// A person's or a script's.
    Role(Role),
    /// An agent's, which may see its own node and nothing else.
    Node(Id),
}

impl Caller {
    pub fn with_role(name: impl Into<String>, role: Role) -> Self {
        Self { name: name.into(), rights: Rights::Role(role) }
    }

    pub fn node(node: &Node) -> Self {
        Self { name: format!("node/{}", node.name), rights: Rights::Node(node.id) }
    }

    pub fn is_admin(&self) -> bool {
        self.rights == Rights::Role(Role::Admin)
    }
}

/// What a caller wants.
#[derive(Clone, Copy)]
pub enum Attempt<'a> {
    /// To use a route that needs this role.
    Call(Role),
    /// A request or a deletion can reach a record in many ways, so it is what a command has written that is checked.
    Write {
        old: Option<&'a Record>,
        new: Option<&'a Record>,
    },
    See(Object<'a>),
}

/// Something that a view or a list shows.
#[derive(Clone, Copy)]
pub enum Object<'a> {
    Node(&'a Node),
    Request(&'a Request),
    Resource(&'a Resource),
    Event(&'a Event),
}

impl std::fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Node(node) => write!(f, "node \"{}\"", node.name),
            Self::Request(request) => write!(f, "request \"{}\"", request.id),
            Self::Resource(resource) => resource.fmt(f),
            Self::Event(event) => write!(f, "event {}", event.number),
        }
    }
}

pub fn authorize(caller: &Caller, attempt: Attempt<'_>) -> Result<(), ApiError> {
    let why = match (caller.rights, attempt) {
        (Rights::Role(role), Attempt::Call(least)) if role < least => {
            format!(
                "this needs the role {}, and \"{}\" has the role {}",
                least.as_str(),
                caller.name,
                role.as_str()
            )
        }
        (Rights::Role(role), Attempt::Write { old, new }) => match needs_admin(old, new) {
            Some(what) if role < Role::Admin => {
                format!("this would change {what}, which only an admin may; nothing was changed")
            }
            _ => return Ok(()),
        },
        (Rights::Role(_), Attempt::Call(_) | Attempt::See(_)) => return Ok(()),
        (Rights::Node(own), Attempt::See(Object::Node(node))) if node.id == own => return Ok(()),
        (Rights::Node(_), Attempt::See(object)) => format!("a node's certificate cannot see {object}"),
        (Rights::Node(_), Attempt::Call(_) | Attempt::Write { .. }) => {
            "a node's certificate cannot do this".to_owned()
        }
    };
    Err(ApiError::new(ErrorCode::Forbidden, why))
}

/// What a write changes, if only an admin may change that.
fn needs_admin(old: Option<&Record>, new: Option<&Record>) -> Option<String> {
    match old.or(new)? {
        Record::Node(node) => Some(format!("node \"{}\"", node.name)),
        Record::Resource(_) => {
            guarded_resource(old.and_then(Record::resource), new.and_then(Record::resource))
        }
        Record::Cluster(_)
        | Record::Token(_)
        | Record::User(_)
        | Record::Restore(_)
        | Record::Departed(_) => Some("the cluster itself".to_owned()),
        Record::Request(_) | Record::Move(_) | Record::Event(_) | Record::Trash(_) | Record::Job(_) => None,
    }
}

fn guarded_resource(old: Option<&Resource>, new: Option<&Resource>) -> Option<String> {
    // An admin has deleted it already, and it only waits for its last user to go.
    if old.is_some_and(|old| old.deleting) {
        return None;
    }
    let guarded = old
        .into_iter()
        .chain(new)
        .find(|resource| is_admins(resource.spec().r#type()) || holds_cluster_password(resource))?;
    let is_stated_alike = old.zip(new).is_some_and(|(old, new)| {
        (&old.name, &old.labels, &old.owner, old.spec(), old.deleting)
            == (&new.name, &new.labels, &new.owner, new.spec(), new.deleting)
    });
    (!is_stated_alike).then(|| guarded.to_string())
}

/// Whoever knows that password and can read the repository has the cluster's keys.
fn holds_cluster_password(resource: &Resource) -> bool {
    resource.policy().is_some_and(|(policy, _)| policy.cluster_password.is_some())
}

fn is_admins(r#type: Type) -> bool {
    match r#type {
        // A flat network puts its guests on a bridge of the host's own, beside the node's address.
        Type::Share | Type::Flat | Type::Repository => true,
        Type::BackupPolicy
        | Type::Vm
        | Type::FileVolume
        | Type::SharedVolume
        | Type::Nic
        | Type::Vlan
        | Type::Vxlan
        | Type::Nat => false,
    }
}
