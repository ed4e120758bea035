//! Who may do what. Every route is put to [`Caller::check_route`], every change to [`authorize`], and all that is shown
//! to [`may_see`].

use hostler_api::wire::{ApiError, ErrorCode, Role, Scope};
use hostler_model::kinds::Type;
use hostler_model::value::{Id, ProjectName};

use crate::records::{Node, Record, Records, Resource, User};

#[derive(Clone, Debug)]
pub struct Caller {
    /// What events call the caller.
    pub name: String,
    pub rights: Rights,
    /// The project that the call is about.
    pub project: ProjectName,
    /// The call is about every project that the caller may see.
    pub spans_projects: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    /// A person's or a script's.
    Role(Role),
    /// The same, within the caller's project and no other.
    Confined(Role),
    /// An agent's, which may see its own node and nothing else.
    Node(Id),
}

impl Caller {
    pub fn with_role(name: impl Into<String>, role: Role) -> Self {
        Self::new(name.into(), Rights::Role(role))
    }

    fn new(name: String, rights: Rights) -> Self {
        Self { name, rights, project: ProjectName::default(), spans_projects: false }
    }

    pub fn user(user: &User) -> Self {
        match user.project.clone() {
            Some(project) => {
                Self { project, ..Self::new(user.name.to_string(), Rights::Confined(user.role)) }
            }
            None => Self::with_role(user.name.as_str(), user.role),
        }
    }

    /// The same caller, for a call that names its scope. A confined one is not told which other projects exist.
    pub fn within(self, Scope { project, all_projects }: Scope) -> Result<Self, ApiError> {
        let project = project.unwrap_or_else(|| self.project.clone());
        if self.is_confined() && project != self.project {
            let why = format!("\"{}\" is confined to project \"{}\"", self.name, self.project);
            return Err(ApiError::new(ErrorCode::Forbidden, why));
        }
        Ok(Self { project, spans_projects: all_projects && !self.is_confined(), ..self })
    }

    pub fn is_confined(&self) -> bool {
        matches!(self.rights, Rights::Confined(_))
    }

    pub fn node(node: &Node) -> Self {
        Self::new(format!("node/{}", node.name), Rights::Node(node.id))
    }

    pub fn is_admin(&self) -> bool {
        self.rights == Rights::Role(Role::Admin)
    }
}

/// What a caller wants.
#[derive(Clone, Copy)]
pub enum Attempt<'a> {
    /// To ask about the cluster as a whole, or to name a part of it in order to change that.
    ReachCluster,
    /// A request or a deletion can reach a record in many ways, so it is what a command has written that is checked.
    Write { old: Option<&'a Record>, new: Option<&'a Record> },
}

/// Something that a view or a list shows.
#[derive(Clone, Copy)]
pub enum Object<'a> {
    Node(&'a Node),
    Resource(&'a Resource),
    /// A request, an event, a job or a backup, of this project or else of the cluster.
    Of(Option<&'a ProjectName>),
}

pub fn authorize(caller: &Caller, attempt: Attempt<'_>) -> Result<(), ApiError> {
    let why = match (caller.rights, attempt) {
        (Rights::Role(_), Attempt::ReachCluster) => return Ok(()),
        (Rights::Confined(_), Attempt::ReachCluster) => return Err(caller.beyond_project()),
        (Rights::Confined(_), Attempt::Write { old, new })
            if is_of_another_project(&caller.project, old, new) =>
        {
            return Err(caller.beyond_project());
        }
        (Rights::Role(role) | Rights::Confined(role), Attempt::Write { old, new }) => {
            match needs_admin(old, new) {
                Some(what) if role < Role::Admin => {
                    format!("this would change {what}, which only an admin may; nothing was changed")
                }
                _ => return Ok(()),
            }
        }
        (Rights::Node(_), _) => "a node's certificate cannot do this".to_owned(),
    };
    Err(ApiError::new(ErrorCode::Forbidden, why))
}

impl Caller {
    fn beyond_project(&self) -> ApiError {
        let why = format!(
            "this is about the cluster, and \"{}\" is confined to project \"{}\"; only an admin changes nodes, shares, repositories and projects",
            self.name, self.project
        );
        ApiError::new(ErrorCode::Forbidden, why)
    }

    /// `least` is the lowest role that the route serves.
    pub fn check_route(&self, least: Role, is_about_cluster: bool) -> Result<(), ApiError> {
        match self.rights {
            Rights::Role(role) => check_role(self, role, least),
            Rights::Confined(role) => {
                check_role(self, role, least)?;
                if is_about_cluster { Err(self.beyond_project()) } else { Ok(()) }
            }
            Rights::Node(_) => {
                Err(ApiError::new(ErrorCode::Forbidden, "a node's certificate cannot do this"))
            }
        }
    }
}

fn check_role(caller: &Caller, role: Role, least: Role) -> Result<(), ApiError> {
    if role >= least {
        return Ok(());
    }
    let why = format!(
        "this needs the role {}, and \"{}\" has the role {}",
        least.as_str(),
        caller.name,
        role.as_str()
    );
    Err(ApiError::new(ErrorCode::Forbidden, why))
}

pub fn may_see(caller: &Caller, records: &Records, object: Object<'_>) -> bool {
    let project = &caller.project;
    match (caller.rights, object) {
        (Rights::Role(_), _) => true,
        (Rights::Confined(_), Object::Of(own)) => own == Some(project),
        (Rights::Confined(_), Object::Resource(resource)) => records.is_usable_by(project, resource),
        (Rights::Confined(_), Object::Node(node)) => records.is_node_of(project, node),
        (Rights::Node(own), object) => matches!(object, Object::Node(node) if node.id == own),
    }
}

/// No command can name another project's resource, so this is only a second guard. A command may still place one that
/// was waiting, or end its deletion.
fn is_of_another_project(project: &ProjectName, old: Option<&Record>, new: Option<&Record>) -> bool {
    let (old, new) = (old.and_then(Record::resource), new.and_then(Record::resource));
    is_restated(old, new) && old.into_iter().chain(new).any(|resource| resource.project() != project)
}

/// Whether a write changes what a request has stated. What has been deleted already only waits for its last user to go.
fn is_restated(old: Option<&Resource>, new: Option<&Resource>) -> bool {
    let is_stated_alike = old.zip(new).is_some_and(|(old, new)| {
        (&old.name, &old.labels, &old.owner, old.spec(), old.deleting)
            == (&new.name, &new.labels, &new.owner, new.spec(), new.deleting)
    });
    !is_stated_alike && old.is_none_or(|old| !old.deleting)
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
        | Record::ControlPlane(_)
        | Record::Departed(_) => Some("the cluster itself".to_owned()),
        Record::Request(_) | Record::Move(_) | Record::Event(_) | Record::Trash(_) | Record::Job(_) => None,
    }
}

fn guarded_resource(old: Option<&Resource>, new: Option<&Resource>) -> Option<String> {
    let guarded = old
        .into_iter()
        .chain(new)
        .find(|resource| is_admins(resource.spec().r#type()) || holds_cluster_password(resource))?;
    is_restated(old, new).then(|| guarded.to_string())
}

/// Whoever knows that password and can read the repository has the cluster's keys.
fn holds_cluster_password(resource: &Resource) -> bool {
    resource.policy().is_some_and(|(policy, _)| policy.cluster_password.is_some())
}

fn is_admins(r#type: Type) -> bool {
    match r#type {
        // A flat network puts its guests on a bridge of the host's own, beside the node's address.
        Type::Share | Type::Flat | Type::Repository | Type::Project => true,
        Type::BackupPolicy
        | Type::Firewall
        | Type::Vm
        | Type::FileVolume
        | Type::SharedVolume
        | Type::Nic
        | Type::Vlan
        | Type::Vxlan
        | Type::Nat => false,
    }
}
