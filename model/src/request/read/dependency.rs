//! The long form's `dependencies`.

use std::collections::HashMap;

use super::Listed;
use crate::document::Node;
use crate::fields::{Fields, Origin, Result};
use crate::kinds::{Kind, Type};
use crate::limits;
use crate::problem::{Position, Problem, list, quote};
use crate::request::keys;
use crate::value::{Id, Reference, fold};

pub(super) struct Dependency {
    pub id: Id,
    pub at: Position,
    pub boot_priority: Option<u32>,
    /// What is wrong with its `property`. A circle is the better explanation, so this waits until it is used.
    fault: Option<Problem>,
}

impl Dependency {
    pub fn checked(&self) -> Result<&Self> {
        self.fault.clone().map_or(Ok(self), Err)
    }
}

pub(super) fn read(fields: &Fields<'_>, r#type: Type) -> Result<Vec<Dependency>> {
    let items = fields.list("dependencies", limits::VM_VOLUMES + limits::VM_NICS)?;
    items.iter().map(|item| dependency(item, r#type.kind())).collect()
}

fn dependency(node: &Node, kind: Kind) -> Result<Dependency> {
    let fields = Fields::of(node, "dependency", &[keys::DEPENDENCY])?;
    let id = Fields::of(fields.need("object")?, "object", &[keys::OBJECT])?.need("id")?;
    let mut dependency = Dependency { id: id.parse()?, at: id.at, boot_priority: None, fault: None };
    let Some(property) = fields.read("property", |node| Fields::of(node, "property", &[keys::PROPERTY]))?
    else {
        return Ok(dependency);
    };
    if let Some(priority) = property.get("boot_priority") {
        dependency.boot_priority = Some(priority.integer("boot_priority", 0..=65535)?);
        if kind != Kind::Vm {
            dependency.fault = Some(priority.problem("only a VM's volume has a boot priority; remove it"));
        }
    }
    if let Some(relation) = property.get("r") {
        let expected = match kind {
            Kind::Vm => Some("n0stack/n0core/vm/attachments"),
            Kind::Nic => Some("n0stack/n0core/port/network"),
            Kind::Volume
            | Kind::Network
            | Kind::Share
            | Kind::Repository
            | Kind::BackupPolicy
            | Kind::Firewall
            | Kind::Project => None,
        };
        let text = relation.text()?;
        if expected.map(fold) != Some(fold(text)) {
            let remedy = expected.map_or("remove it".to_owned(), |expected| format!("use `{expected}`"));
            dependency.fault =
                Some(relation.problem(format!("a {kind} has no relation {}; {remedy}", quote(text))));
        }
    }
    Ok(dependency)
}

/// The one thing that a NIC or a volume uses, named by the field `name` or by a dependency.
pub(super) fn single(
    fields: &Fields<'_>,
    name: &'static str,
    dependencies: &[Dependency],
    origin: &mut Origin,
) -> Result<Option<Reference>> {
    let named = fields.read(name, Node::parse)?;
    if let Some(extra) = dependencies.get(usize::from(named.is_none())) {
        return Err(Problem::at(extra.at, format!("this would be a second {name}; keep one")));
    }
    let Some(dependency) = dependencies.first() else { return Ok(named) };
    origin.note(name, dependency.at);
    Ok(Some(Reference::Id(dependency.checked()?.id)))
}

/// A depth-first walk without recursion, since a chain can be thousands long.
pub(super) fn refuse_cycles(listed: &[Listed<'_>]) -> Result<()> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        New,
        OnPath,
        Done,
    }
    let index: HashMap<Id, usize> =
        listed.iter().enumerate().filter_map(|(index, item)| Some((item.resource.id?, index))).collect();
    let mut visits = vec![Visit::New; listed.len()];
    for root in 0..listed.len() {
        if visits[root] != Visit::New {
            continue;
        }
        let mut path = vec![(root, listed[root].dependencies.iter())];
        while let Some((current, rest)) = path.last_mut() {
            visits[*current] = Visit::OnPath;
            let Some(dependency) = rest.next() else {
                visits[*current] = Visit::Done;
                path.pop();
                continue;
            };
            let Some(&next) = index.get(&dependency.id) else { continue };
            match visits[next] {
                Visit::New => path.push((next, listed[next].dependencies.iter())),
                Visit::Done => {}
                Visit::OnPath => {
                    let circle = path.iter().map(|(item, _)| *item).skip_while(|item| *item != next);
                    let names = list(circle.map(|item| format!("\"{}\"", listed[item].resource.title())));
                    let message = format!("this dependency is circular, through {names}; remove it");
                    return Err(Problem::at(dependency.at, message));
                }
            }
        }
    }
    Ok(())
}
