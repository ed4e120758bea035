//! Firewalls, which mean what Kubernetes' NetworkPolicy does.
//!
//! A VM that no firewall selects is open. Once a firewall with rules for a direction selects it, a connection in that
//! direction passes only if a rule of some such firewall allows it. The answers on a connection pass with it.

mod ports;
mod rule;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use ports::{Ports, Service};
pub use rule::{Peer, Rule};

use crate::fields::Shape::{Any, List, Map};
use crate::fields::{Fields, Object, Result, Table, field, keys_of};
use crate::limits;
use crate::placement::{Selector, read_plain_selector};
use crate::problem::Problem;
use crate::value::keyword;

keyword! {
    /// Who opens a connection: another party, or the VM.
    Direction, "direction" {
        Ingress = "ingress",
        Egress = "egress",
    }
}

impl Direction {
    pub fn opposite(self) -> Self {
        match self {
            Self::Ingress => Self::Egress,
            Self::Egress => Self::Ingress,
        }
    }

    /// The key under which a rule lists its peers.
    fn peers_key(self) -> &'static str {
        match self {
            Self::Ingress => "from",
            Self::Egress => "to",
        }
    }
}

/// Every field can be edited, and takes effect at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firewall {
    pub selector: Selector,
    pub rules: Rules,
}

/// A direction that has no list is left as it is. An empty list closes it. `S` stands for a group of VMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules<S = Selector> {
    pub ingress: Option<Vec<Rule<S>>>,
    pub egress: Option<Vec<Rule<S>>>,
}

pub(crate) const KEYS: Table = keys_of!(Firewall {
    selector: [field(
        "selector",
        Any,
        "The labels of the VMs that it guards. `{}` is every VM of its project."
    )
    .required()],
    rules: [
        field(
            "ingress",
            List(&Map(&[rule::INGRESS_KEYS, rule::KEYS])),
            "The connections that may be opened to them. `[]` is none."
        ),
        field(
            "egress",
            List(&Map(&[rule::EGRESS_KEYS, rule::KEYS])),
            "The connections that they may open. `[]` is none."
        ),
    ],
});

impl<S> Rules<S> {
    pub fn of(&self, direction: Direction) -> Option<&[Rule<S>]> {
        match direction {
            Direction::Ingress => self.ingress.as_deref(),
            Direction::Egress => self.egress.as_deref(),
        }
    }

    /// The groups of VMs that its rules name. One may come more than once.
    pub fn groups(&self) -> impl Iterator<Item = &S> {
        self.ingress.iter().chain(&self.egress).flatten().flat_map(Rule::groups)
    }

    /// How many pairs of a peer and a protocol its rules have. A node's work grows with this.
    pub fn size(&self) -> usize {
        self.ingress.iter().chain(&self.egress).flatten().map(Rule::size).sum()
    }

    pub fn with_groups<T>(&self, mut replace: impl FnMut(&S) -> T) -> Rules<T> {
        let mut replaced =
            |direction| Some(self.of(direction)?.iter().map(|rule| rule.with_groups(&mut replace)).collect());
        Rules { ingress: replaced(Direction::Ingress), egress: replaced(Direction::Egress) }
    }
}

impl Firewall {
    pub(crate) fn read(fields: &Fields<'_>) -> Result<Self> {
        let selector = read_plain_selector(fields.need("selector")?)?;
        let rules = Rules {
            ingress: read_rules(fields, Direction::Ingress)?,
            egress: read_rules(fields, Direction::Egress)?,
        };
        if rules.ingress.is_none() && rules.egress.is_none() {
            let message = "this firewall has neither `ingress` nor `egress`; add one, such as `ingress: []` to let nothing in";
            return Err(Problem::at(fields.at, message));
        }
        Ok(Self { selector, rules })
    }

    pub(super) fn write(&self, object: Object) -> Object {
        let Self { selector, rules } = self;
        Direction::ALL.iter().fold(
            object.even_if_empty("selector", &selector.plainly()),
            |object, &direction| {
                let written = rules
                    .of(direction)
                    .map(|rules| Value::from_iter(rules.iter().map(|rule| rule.written(direction))));
                object.even_if_empty(direction.as_str(), &written)
            },
        )
    }
}

fn read_rules(fields: &Fields<'_>, direction: Direction) -> Result<Option<Vec<Rule>>> {
    let key = direction.as_str();
    fields.refuse_blank(key, "write `[]` to allow nothing, or remove the key to allow everything")?;
    let mut rules = Vec::new();
    let mut peers = 0;
    for node in fields.list(key, limits::FIREWALL_RULES)? {
        let rule = Rule::read(node, direction)?;
        peers += rule.peers.len();
        if peers > limits::FIREWALL_PEERS {
            return Err(node.problem(format!(
                "this is past the limit of {} peers in `{key}`; use fewer",
                limits::FIREWALL_PEERS
            )));
        }
        rules.push(rule);
    }
    Ok(fields.get(key).map(|_| rules))
}
