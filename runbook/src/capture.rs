//! Takes one value out of a reply. No match, or several where one is expected, is an error.

use hostler_model::document::{Entry, Node, Path, Value as Shape};
use hostler_model::fields::{Field, Fields, Table};
use hostler_model::problem::{Problem, quote, suggest};
use hostler_model::value::fold;
use regex::Regex;
use serde_json::Value;
use serde_json_path::JsonPath;
use uppsala::{Document, XPathEvaluator, XPathValue};

use super::action::Action;
use super::reply::Reply;
use super::value::{Result, Scope, Text};
use super::xml::parse_xml;
use hostler_client::escape;

const SOURCES: &[&str] = &["json", "xml", "header", "regex", "status", "stdout", "body"];
const CAPTURE: Table = &[
    Field::named("json").or(&["jsonpath"]),
    Field::named("xml").or(&["xpath"]),
    Field::named("header"),
    Field::named("regex"),
    Field::named("status"),
    Field::named("stdout"),
    Field::named("body"),
    Field::named("namespaces"),
    Field::named("all"),
    Field::named("secret"),
];

const BRACKETS: usize = 100;

pub struct Capture {
    pub name: String,
    source: Source,
    /// Each prefix with its URI.
    namespaces: Vec<(String, String)>,
    /// It yields a list of however many there are.
    all: bool,
    pub is_secret: bool,
}

enum Source {
    Json(Text),
    Xml(Text),
    Header(Text),
    Regex(Text),
    Status,
    Body,
}

/// A capture with its values filled in.
pub struct Query<'a> {
    pub capture: &'a Capture,
    expression: Expression,
}

enum Expression {
    Json(JsonPath, String),
    Xml(String),
    Header(String),
    Regex(Regex),
    Status,
    Body,
}

impl Capture {
    pub fn read(entry: &Entry, action: &Action) -> Result<Self> {
        let (name, node) = (entry.key.to_string(), &entry.value);
        if !Path::is_word(&name) {
            return Err(Problem::at(
                entry.at,
                format!("{} cannot name a capture; use letters, digits, `_` and `-`", quote(&name)),
            ));
        }
        if matches!(action, Action::Apply(_) | Action::File(_)) {
            return Err(Problem::at(
                entry.at,
                "only `http` and `run` steps capture; refer to what this one yields",
            ));
        }
        let mut capture =
            Self { name, source: Source::Body, namespaces: Vec::new(), all: false, is_secret: false };
        // What takes no expression may be written `status`, `{status}` or `{status: true}`.
        let sources: Vec<_> = match &node.value {
            Shape::Map(entries) => {
                let fields = Fields::of(node, "capture", &[CAPTURE])?;
                let namespace = |entry: &Entry| Ok((entry.key.to_string(), entry.value.trimmed()?));
                capture.namespaces = fields
                    .read("namespaces", Node::entries)?
                    .unwrap_or_default()
                    .iter()
                    .map(namespace)
                    .collect::<Result<_>>()?;
                capture.all = fields.read("all", Node::flag)?.unwrap_or(false);
                capture.is_secret = fields.read("secret", Node::flag)?.unwrap_or(false);
                let is_named = |source: &&str| {
                    fields.get(source).is_some() || entries.iter().any(|entry| fold(&entry.key) == *source)
                };
                SOURCES
                    .iter()
                    .copied()
                    .filter(is_named)
                    .map(|source| (source.to_owned(), fields.get(source)))
                    .collect()
            }
            _ => vec![(fold(node.text()?), None)],
        };
        let [(source, expression)] = sources.as_slice() else {
            return Err(
                node.problem(format!("a capture has one source; give it one of `{}`", SOURCES.join("`, `")))
            );
        };
        let text = || {
            expression.map_or_else(
                || {
                    Err(node.problem(format!(
                        "`{source}` needs to know what to look for; write `{{{source}: …}}`"
                    )))
                },
                Text::read,
            )
        };
        capture.source = match source.as_str() {
            "json" => Source::Json(text()?),
            "xml" => Source::Xml(text()?),
            "regex" => Source::Regex(text()?),
            "header" if matches!(action, Action::Http(_)) => Source::Header(text()?),
            "header" => return Err(node.problem("a program has no headers; capture from its output")),
            "status" => Source::Status,
            "stdout" | "body" => Source::Body,
            _ if node.text()?.starts_with('$') => {
                return Err(node.problem("say what kind of expression this is, as in `{json: $.id}`"));
            }
            other => {
                return Err(node.problem(format!(
                    "unknown source {}; {}",
                    quote(other),
                    suggest(other, SOURCES)
                )));
            }
        };
        Ok(capture)
    }

    /// Whether what it yields can have parts.
    pub fn may_nest(&self) -> bool {
        self.all || matches!(self.source, Source::Json(_))
    }

    pub fn text(&self) -> Option<&Text> {
        match &self.source {
            Source::Json(text) | Source::Xml(text) | Source::Header(text) | Source::Regex(text) => Some(text),
            Source::Status | Source::Body => None,
        }
    }

    /// Without a scope, a digit stands in for each reference, which is enough to check the syntax.
    pub fn query(&self, scope: Option<&Scope>) -> Result<Query<'_>> {
        type Escape = fn(&str, &str) -> std::result::Result<String, &'static str>;
        let fill = |text: &Text, escape: Escape| {
            scope.map_or_else(|| Ok(text.outline("1")), |scope| text.escaped(scope, escape))
        };
        let expression = match &self.source {
            Source::Json(text) => {
                let filled = fill(text, |value, _| {
                    Ok(if value.parse::<serde_json::Number>().is_ok() {
                        value.to_owned()
                    } else {
                        escape::quoted(value)
                    })
                })?
                .trim()
                .to_owned();
                // The parser recurses.
                if filled.matches(['(', '[']).count() > BRACKETS {
                    return Err(text.problem(format!("this is past the limit of {BRACKETS} brackets")));
                }
                let remedy = "write one such as `$.items[0].id`, or `$['a-b']` for a key with punctuation";
                Expression::Json(
                    JsonPath::parse(&filled).map_err(|error| {
                        text.problem(format!("this is not a JSONPath: {error}; {remedy}"))
                    })?,
                    filled,
                )
            }
            Source::Xml(text) => {
                let filled = fill(text, in_xpath)?;
                let mut empty = Document::new();
                empty.prepare_xpath();
                let tried = XPathEvaluator::new().evaluate(&empty, empty.root(), &filled);
                tried
                    .map_err(|error| text.problem(format!("this is not an XPath 1.0 expression: {error}")))?;
                Expression::Xml(filled)
            }
            Source::Regex(text) => {
                let regex = Regex::new(&fill(text, |value, _| Ok(regex::escape(value)))?);
                let cause = |error: regex::Error| {
                    error
                        .to_string()
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("error: ")
                        .to_owned()
                };
                Expression::Regex(regex.map_err(|error| {
                    text.problem(format!("this is not a regular expression: {}", cause(error)))
                })?)
            }
            Source::Header(text) => {
                Expression::Header(fill(text, |value, _| Ok(value.to_owned()))?.trim().to_owned())
            }
            Source::Status => Expression::Status,
            Source::Body => Expression::Body,
        };
        Ok(Query { capture: self, expression })
    }
}

/// XPath has no escapes.
fn in_xpath(value: &str, before: &str) -> std::result::Result<String, &'static str> {
    let open = before.chars().filter(|c| matches!(c, '"' | '\'')).fold(None, |open, mark| match open {
        None => Some(mark),
        Some(open) => Some(open).filter(|open| *open != mark),
    });
    match open {
        Some(mark) if value.contains(mark) => Err("it holds the quotation mark that is around it"),
        None if !Path::is_word(value) => Err("it is more than a word or a number, and is not in quotes"),
        _ => Ok(value.to_owned()),
    }
}

impl Query<'_> {
    pub fn find(&self, reply: &Reply) -> std::result::Result<Value, String> {
        let body = || {
            if reply.is_garbled {
                Err("what came back is not UTF-8 text".to_owned())
            } else {
                Ok(reply.body.trim_start_matches('\u{feff}'))
            }
        };
        let mut hint = "";
        let (mut found, what): (Vec<Value>, &str) = match &self.expression {
            Expression::Status => return Ok(reply.status.into()),
            // As in a shell's `$(…)`.
            Expression::Body => return Ok(body()?.trim_end_matches(['\r', '\n']).into()),
            Expression::Header(name) => {
                let named = reply.headers.iter().filter(|(header, _)| header.eq_ignore_ascii_case(name));
                (named.map(|(_, value)| value.as_str().into()).collect(), name)
            }
            Expression::Json(path, text) => {
                let document = serde_json::from_str(body()?)
                    .map_err(|error| format!("what came back is not JSON: {error}"))?;
                let found = path.query(&document).all();
                if found.iter().any(|value| {
                    value.is_f64() && value.as_f64().is_some_and(|number| number.abs() >= i64::MAX as f64)
                }) {
                    return Err("the number is too long to keep exactly; capture it with `regex`".to_owned());
                }
                (found.into_iter().cloned().collect(), text)
            }
            Expression::Regex(regex) => {
                let group = |found: regex::Captures<'_>| {
                    Some(found.iter().skip(1).flatten().next().or(found.get(0))?.as_str().into())
                };
                (regex.captures_iter(body()?).filter_map(group).collect(), regex.as_str())
            }
            Expression::Xml(path) => {
                if body()?.contains("xmlns=") {
                    hint = "; an element in a default namespace needs a prefix, which `namespaces` declares";
                }
                (self.select(body()?, path)?, path)
            }
        };
        match found.len() {
            _ if self.capture.all => Ok(found.into()),
            0 => Err(format!("{} matches nothing{hint}", quote(what))),
            1 => Ok(found.remove(0)),
            several => Err(format!(
                "{} has {several} matches; narrow it, or add `all: true` for a list",
                quote(what)
            )),
        }
    }

    fn select(&self, body: &str, path: &str) -> std::result::Result<Vec<Value>, String> {
        let mut document = parse_xml(body.trim_start())
            .map_err(|error| format!("what came back is not XML, or declares entities: {error}"))?;
        document.prepare_xpath();
        let mut evaluator = XPathEvaluator::new();
        // The document's own prefixes work too, and the outermost meaning of each wins.
        for node in document.descendants(document.root()).into_iter().rev() {
            document.for_each_ns_decl(node, |prefix, uri| evaluator.add_namespace(prefix, uri));
        }
        for (prefix, uri) in self.capture.namespaces.iter() {
            evaluator.add_namespace(prefix, uri);
        }
        Ok(match evaluator.evaluate(&document, document.root(), path).map_err(|error| error.to_string())? {
            XPathValue::NodeSet(nodes) => nodes
                .into_iter()
                .map(|node| XPathValue::NodeSet(vec![node]).to_string_value(&document).into())
                .collect(),
            XPathValue::Boolean(flag) => vec![flag.into()],
            XPathValue::String(text) => vec![text.into()],
            number => number.to_string_value(&document).parse().map(Value::Number).into_iter().collect(),
        })
    }
}
