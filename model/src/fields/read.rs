//! Reads typed values out of the document tree.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;

use super::{Field, Origin, Shape, Table};
use crate::document::{self, Entry, Node, Value};
use crate::limits;
use crate::problem::{Invalid, KeyFault, Position, Problem, nearest, quote, suggest};
use crate::value::{ByteSize, Family, Labels, check_label_key, check_label_value, fold, plain, tidy};

pub(crate) type Result<T> = std::result::Result<T, Problem>;

impl Node {
    pub fn problem(&self, message: impl Display) -> Problem {
        Problem::at(self.at, message)
    }

    fn expected(&self, what: &str, remedy: &str) -> Problem {
        let found = match self.value {
            Value::Null(_) => "nothing",
            Value::Text(_) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        };
        self.problem(format!("expected {what}, but found {found}; {remedy}"))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn entries(&self) -> Result<&[Entry]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.expected("a map", "write `key: value` pairs, with a space after each colon")),
        }
    }

    /// The items of a list. A lone value stands for a list of one.
    pub fn items(&self) -> Result<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            Value::Text(_) => Ok(std::slice::from_ref(self)),
            _ => Err(self.expected("a list", "begin each item with `- `")),
        }
    }

    /// The text exactly as typed.
    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("a single value", "write one, in quotes if it holds `:`, `[` or `{`")),
        }
    }

    /// The text without the spaces around it, and in normal form C.
    pub fn trimmed(&self) -> Result<String> {
        Ok(tidy(self.text()?))
    }

    /// Refuses `what` if it has more than `limit` bytes.
    pub(crate) fn check_length(&self, what: &str, text: &str, limit: usize) -> Result<()> {
        if text.len() > limit {
            return Err(self.problem(format!("{what} is past the limit of {limit} bytes; shorten it")));
        }
        Ok(())
    }
    pub fn parse<T: FromStr<Err = Invalid>>(&self) -> Result<T> {
        self.text()?.parse().map_err(|invalid| self.problem(invalid))
    }

    pub fn integer<T>(&self, what: &str, range: RangeInclusive<T>) -> Result<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let text = self.text()?;
        let typed = plain(text);
        // Spreadsheets and some JSON writers give 2 as 2.0.
        let whole = typed.strip_suffix(".0").or_else(|| typed.strip_suffix(".00")).unwrap_or(&typed);
        whole.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (low, high) = (range.start(), range.end());
            self.problem(format!(
                "`{what}` cannot be {}; use a whole number from {low} to {high}",
                quote(text)
            ))
        })
    }

    pub fn flag(&self) -> Result<bool> {
        let text = self.text()?;
        match plain(text).to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" | "1" | "enabled" => Ok(true),
            "false" | "no" | "off" | "n" | "0" | "disabled" => Ok(false),
            _ => Err(self.problem(format!("{} is not a flag; write `true` or `false`", quote(text)))),
        }
    }

    pub(crate) fn size(&self, what: &str, range: RangeInclusive<ByteSize>) -> Result<ByteSize> {
        let size: ByteSize = self.parse()?;
        if range.contains(&size) {
            return Ok(size);
        }
        let size = size.human();
        let low = range.start().human();
        let high = range.end().human();
        Err(self.problem(format!("`{what}` cannot be {size}; the limit is from {low} to {high}")))
    }

    pub(crate) fn address(&self) -> Result<IpAddr> {
        address(self.text()?).map_err(|invalid| self.problem(invalid))
    }

    pub(crate) fn cidr(&self) -> Result<IpNet> {
        prefix(&plain(self.text()?)).map_err(|invalid| self.problem(invalid))
    }

    /// A subnet, or one address on its own.
    pub(crate) fn addresses(&self) -> Result<IpNet> {
        if plain(self.text()?).contains('/') { self.cidr() } else { self.address().map(IpNet::from) }
    }

    pub(crate) fn label_key(&self) -> Result<String> {
        let key = self.trimmed()?;
        check_label_key(&key).map(|()| key).map_err(|invalid| self.problem(invalid))
    }

    pub(crate) fn label_value(&self) -> Result<String> {
        let value = if matches!(self.value, Value::Null(_)) { String::new() } else { self.trimmed()? };
        check_label_value(&value).map(|()| value).map_err(|invalid| self.problem(invalid))
    }

    pub(crate) fn labels(&self) -> Result<Labels> {
        if self.entries()?.len() > limits::LABELS {
            return Err(
                self.problem(format!("this is past the limit of {} labels; use fewer", limits::LABELS))
            );
        }
        let mut labels = Labels::new();
        for entry in self.entries()? {
            let key = tidy(&entry.key);
            check_label_key(&key).map_err(|invalid| Problem::at(entry.at, invalid))?;
            if labels.insert(key, entry.value.label_value()?).is_some() {
                return Err(document::repeated(&entry.key, entry.at));
            }
        }
        Ok(labels)
    }
}

pub(crate) fn address(text: &str) -> std::result::Result<IpAddr, Invalid> {
    let typed = plain(text);
    typed.parse().map_err(|_| {
        let remedy = if typed.contains('/') {
            "leave out the `/` and what follows it"
        } else if typed.contains(':') {
            "write one such as `2001:db8::10`, without brackets, a port or a zone"
        } else {
            "write one such as `192.168.0.10`, without leading zeros"
        };
        Invalid(format!("{} is not an IP address; {remedy}", quote(text)))
    })
}

/// Reads `ADDRESS/LENGTH`, or an IPv4 address with its netmask.
fn prefix(text: &str) -> std::result::Result<IpNet, Invalid> {
    let malformed =
        || Invalid(format!("{} is not a subnet; write one such as `192.168.0.0/24`", quote(text)));
    let (first, length) = text.split_once('/').ok_or_else(malformed)?;
    let first = address(first)?;
    let cidr = match length.trim().parse() {
        Ok(length) => IpNet::new(first, length).ok(),
        Err(_) => length
            .trim()
            .parse()
            .ok()
            .filter(|mask| Family::of(first).has(*mask))
            .and_then(|mask| IpNet::with_netmask(first, mask).ok()),
    };
    let cidr = cidr.ok_or_else(malformed)?;
    if cidr != cidr.trunc() {
        return Err(Invalid(format!(
            "{cidr} is a host's address, not a subnet; did you mean `{}`?",
            cidr.trunc()
        )));
    }
    Ok(cidr)
}

/// The field of `tables` that `key` spells.
fn field_named(tables: &[Table], key: &str) -> Option<&'static Field> {
    let fields = || tables.iter().copied().flatten();
    fields().find(|field| field.name == key || field.synonyms.contains(&key)).or_else(|| {
        let key = fold(key);
        fields().find(|field| fold(field.name) == key || field.synonyms.iter().any(|word| fold(word) == key))
    })
}

/// A map whose keys have been checked against their tables.
pub struct Fields<'a> {
    pub at: Position,
    what: &'a str,
    tables: Vec<Table>,
    found: Vec<(&'static str, &'a Entry)>,
    /// The keys that have no value.
    blank: Vec<(&'static str, &'a Entry)>,
}

impl<'a> Fields<'a> {
    /// `what` names the map in messages.
    pub fn of(node: &'a Node, what: &'a str, tables: &[Table]) -> Result<Self> {
        Self::from_entries(node.at, node.entries()?, what, tables)
    }

    pub fn from_entries(
        at: Position,
        entries: impl IntoIterator<Item = &'a Entry>,
        what: &'a str,
        tables: &[Table],
    ) -> Result<Self> {
        let mut found: Vec<(&str, &Entry)> = Vec::with_capacity(16);
        for entry in entries {
            let field = field_named(tables, &entry.key).ok_or_else(|| unknown(entry, what, tables))?;
            if found.iter().any(|(name, _)| *name == field.name) {
                if entry.merged {
                    continue;
                }
                return Err(document::repeated(field.name, entry.at));
            }
            found.push((field.name, entry));
        }
        let blank = found.extract_if(.., |(_, entry)| matches!(entry.value.value, Value::Null(_))).collect();
        Ok(Self { at, what, tables: tables.to_vec(), found, blank })
    }

    /// A key with no value counts as left out.
    pub fn get(&self, name: &str) -> Option<&'a Node> {
        self.found.iter().find(|(found, _)| *found == name).map(|(_, entry)| &entry.value)
    }

    /// For a key whose absence allows more than any value would. Its items may all have been commented out.
    pub(crate) fn refuse_blank(&self, name: &str, remedy: &str) -> Result<()> {
        match self.blank.iter().find(|(blank, _)| *blank == name) {
            Some((_, entry)) => Err(Problem::at(entry.at, format!("`{name}` has no value; {remedy}"))),
            None => Ok(()),
        }
    }

    pub fn need(&self, name: &str) -> Result<&'a Node> {
        self.get(name).ok_or_else(|| Problem {
            key: field_named(self.tables.as_slice(), name).map(|field| KeyFault::Missing(field.name)),
            ..Problem::at(self.at, format!("this {} has no `{name}`; add it", self.what))
        })
    }

    pub fn read<T>(&self, name: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        self.get(name).map(read).transpose()
    }

    /// The items of a list that may hold at most `limit`.
    pub fn list(&self, name: &str, limit: usize) -> Result<&'a [Node]> {
        let items = self.read(name, Node::items)?.unwrap_or_default();
        match items.get(limit) {
            Some(extra) => {
                Err(extra.problem(format!("this is past the limit of {limit} `{name}`; use fewer")))
            }
            None => Ok(items),
        }
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin::new(self.at, self.found.iter().map(|(name, entry)| (*name, entry.value.at)))
    }
}

fn unknown(entry: &Entry, what: &str, tables: &[Table]) -> Problem {
    // In `{vnc_password:secret}` the value is part of the key, and must not be echoed.
    if let Some((key, _)) = entry.key.split_once([':', '=', '：']) {
        return Problem::at(entry.at, format!("{} runs into its value; put `: ` between them", quote(key)));
    }
    let key = entry.key.split_whitespace().next().unwrap_or_default();
    let fields = || tables.iter().copied().flatten();
    let names: Vec<_> = fields().map(|field| field.name).collect();
    let long_names = fields().flat_map(|field| field.synonyms).copied().filter(|name| is_offered(name));
    if let Some(home) = home_of(key, tables) {
        let message = format!("unknown field {} in this {what}; it belongs under `{home}`", quote(key));
        return Problem { key: Some(KeyFault::Unknown(None)), ..Problem::at(entry.at, message) };
    }
    let meant = nearest(key, long_names.chain(names.iter().copied())).or_else(|| better_word(key, &names));
    let message = match meant {
        Some(name) => format!("unknown field {}; did you mean `{name}`?", quote(key)),
        None => format!("unknown field {} in this {what}; {}", quote(key), suggest(key, &names)),
    };
    Problem { key: Some(KeyFault::Unknown(meant)), ..Problem::at(entry.at, message) }
}

/// The field of `tables` whose own map takes `key`.
fn home_of(key: &str, tables: &[Table]) -> Option<&'static str> {
    fn takes(shape: &Shape, key: &str) -> bool {
        match shape {
            Shape::Map(tables) => field_named(tables, key).is_some(),
            Shape::Annotations => field_named(&[crate::placement::ANNOTATIONS], key).is_some(),
            Shape::List(item) => takes(item, key),
            Shape::Either(shapes) => shapes.iter().any(|shape| takes(shape, key)),
            _ => false,
        }
    }
    tables.iter().copied().flatten().find(|field| takes(&field.shape, key)).map(|field| field.name)
}

/// Of the synonyms, the long form's and Kubernetes' are worth suggesting. The rest are misspellings.
fn is_offered(synonym: &str) -> bool {
    synonym.contains(|c: char| c == '/' || c.is_ascii_uppercase())
}

/// What other tools call one of `names`.
fn better_word<'a>(key: &str, names: &[&'a str]) -> Option<&'a str> {
    let name = match fold(key).as_str() {
        "cpu" | "cpus" | "cores" => "vcpus",
        "ram" | "mem" => "memory",
        "disk" | "disks" => "volumes",
        "interfaces" | "networks" => "nics",
        "iso" | "isos" | "dvd" => "cdroms",
        "gpu" | "gpus" | "hostpci" | "pci" => "devices",
        "ostype" => "os",
        "ip" | "ips" | "address" | "addresses" => "ip_addresses",
        "mac" | "macaddress" => "hw_addr",
        "dns" => "nameservers",
        "inbound" => "ingress",
        "outbound" => "egress",
        "podselector" | "vmselector" => "selector",
        "ipblock" => "cidr",
        "replicas" => "count",
        "kind" => "type",
        "resources" => "spec",
        _ => return None,
    };
    names.iter().copied().find(|known| *known == name)
}
