//! A runbook's values, with their references, and what those refer to.

use hostler_model::document::{self, Node, Numbers, Path, Template};
use hostler_model::problem::{Position, Problem};
use serde_json::{Map, Value};

/// The most that a response, a program's output or a filled-in value may hold.
pub const LIMIT: usize = 16 << 20;

pub type Result<T> = std::result::Result<T, Problem>;

/// The parameters, and what each finished step has yielded.
pub struct Scope(Map<String, Value>);

#[derive(Clone)]
pub struct Text {
    pub at: Position,
    pub template: Template,
}

#[derive(Clone)]
pub enum Tree {
    /// A number, a flag or null, and how it was typed.
    Literal(Value, String),
    Text(Text),
    List(Vec<Tree>),
    Map(Vec<(Text, Tree)>),
}

impl Scope {
    pub fn new(params: Value) -> Self {
        Self([(Path::PARAMS.to_owned(), params)].into_iter().collect())
    }

    pub fn add(&mut self, step: &str, yielded: Map<String, Value>) {
        self.0.insert(step.to_owned(), yielded.into());
    }

    pub fn find(&self, path: &Path, at: Position) -> Result<&Value> {
        let root =
            self.0.get(&path.root).ok_or_else(|| Problem::at(at, format!("`{}` has not run", path.root)))?;
        path.follow(root).map_err(|invalid| Problem::at(at, invalid))
    }
}

impl Text {
    fn parse(text: &str, at: Position) -> Result<Self> {
        Ok(Self { at, template: Template::parse(text).map_err(|invalid| Problem::at(at, invalid))? })
    }

    pub fn read(node: &Node) -> Result<Self> {
        Self::parse(node.text()?, node.at)
    }

    pub fn problem(&self, message: impl std::fmt::Display) -> Problem {
        Problem::at(self.at, message)
    }

    /// It can be filled in before any step has run.
    pub fn is_known(&self) -> bool {
        self.template.references().all(Path::is_param)
    }

    /// The text with `stand_in` in the place of each reference.
    pub fn outline(&self, stand_in: &str) -> String {
        self.template.fill(|_, _| Ok::<_, ()>(stand_in.to_owned())).unwrap_or_default()
    }

    pub fn fill(&self, scope: &Scope) -> Result<String> {
        self.escaped(scope, |value, _| Ok(value.to_owned()))
    }

    /// `escape` is given each value and the text before it, and may refuse the value with a reason.
    pub fn escaped(
        &self,
        scope: &Scope,
        escape: impl Fn(&str, &str) -> std::result::Result<String, &'static str>,
    ) -> Result<String> {
        self.template.fill(|path, before| {
            let value = match scope.find(path, self.at)? {
                Value::Null => Err("it is null"),
                _ if before.len() > LIMIT => Err("the text is past the limit of 16 MiB"),
                value => escape(&document::text_of(value), before),
            };
            value.map_err(|why| self.problem(format!("`{path}` cannot stand here: {why}")))
        })
    }

    /// A lone reference keeps its type.
    pub fn value(&self, scope: &Scope) -> Result<Value> {
        match self.template.whole() {
            Some(path) => scope.find(path, self.at).cloned(),
            None => self.fill(scope).map(Value::from),
        }
    }
}

impl Tree {
    pub fn read(node: &Node) -> Result<Self> {
        let entry =
            |entry: &document::Entry| Ok((Text::parse(&entry.key, entry.at)?, Self::read(&entry.value)?));
        Ok(match &node.value {
            document::Value::Null(_) => Self::Literal(Value::Null, String::new()),
            document::Value::Text(text) => match node.to_json(Numbers::Any) {
                Value::String(_) => Self::Text(Text::read(node)?),
                literal => Self::Literal(literal, text.to_string()),
            },
            document::Value::List(items) => Self::List(items.iter().map(Self::read).collect::<Result<_>>()?),
            document::Value::Map(entries) => Self::Map(entries.iter().map(entry).collect::<Result<_>>()?),
        })
    }

    pub fn texts(&self) -> Vec<&Text> {
        match self {
            Self::Literal(..) => Vec::new(),
            Self::Text(text) => vec![text],
            Self::List(items) => items.iter().flat_map(Self::texts).collect(),
            Self::Map(entries) => {
                entries.iter().flat_map(|(key, value)| std::iter::once(key).chain(value.texts())).collect()
            }
        }
    }

    pub fn is_known(&self) -> bool {
        self.texts().into_iter().all(Text::is_known)
    }

    pub fn value(&self, scope: &Scope) -> Result<Value> {
        match self {
            Self::Literal(value, _) => Ok(value.clone()),
            Self::Text(text) => text.value(scope),
            Self::List(items) => items.iter().map(|item| item.value(scope)).collect(),
            Self::Map(entries) => {
                let mut map = Map::new();
                for (key, value) in entries {
                    if map.insert(key.fill(scope)?, value.value(scope)?).is_some() {
                        return Err(key.problem("this key comes out the same as another; keep one"));
                    }
                }
                Ok(map.into())
            }
        }
    }

    /// As [`Self::value`], but a number that is on its way to being text stays as typed: `1.10`, and not `1.1`.
    pub fn exact(&self, scope: &Scope) -> Result<Value> {
        match self {
            Self::Literal(value, typed) if !value.is_null() => Ok(document::scalar(typed, Numbers::Exact)),
            Self::List(items) => items.iter().map(|item| item.exact(scope)).collect(),
            _ => self.value(scope),
        }
    }
}

/// Names with values, such as headers. A list repeats its name, and a null leaves it out.
#[derive(Default)]
pub struct Pairs(pub Vec<(Text, Tree)>);

impl Pairs {
    pub fn read(node: &Node) -> Result<Self> {
        node.entries()?;
        Ok(Self(if let Tree::Map(entries) = Tree::read(node)? { entries } else { Vec::new() }))
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().flat_map(|(name, value)| std::iter::once(name).chain(value.texts()))
    }

    /// Returns each name and value, with the place of the name.
    pub fn fill(&self, scope: &Scope) -> Result<Vec<(String, String, Position)>> {
        let mut pairs = Vec::new();
        for (name, value) in &self.0 {
            let values = match value.exact(scope)? {
                Value::Null => Vec::new(),
                Value::Array(items) => items,
                one => vec![one],
            };
            let filled = name.fill(scope)?;
            pairs.extend(
                values
                    .iter()
                    .filter(|value| !value.is_null())
                    .map(|value| (filled.clone(), document::text_of(value), name.at)),
            );
        }
        Ok(pairs)
    }
}

/// A setting such as a timeout, which may be written out or come from a parameter or a step.
pub struct Setting<T> {
    pub text: Text,
    parse: fn(&str) -> std::result::Result<T, String>,
}

impl<T> Setting<T> {
    pub fn read(node: &Node, parse: fn(&str) -> std::result::Result<T, String>) -> Result<Self> {
        Ok(Self { text: Text::read(node)?, parse })
    }

    pub fn get(&self, scope: &Scope) -> Result<T> {
        (self.parse)(self.text.fill(scope)?.trim()).map_err(|why| self.text.problem(why))
    }

    pub fn get_or(setting: Option<&Self>, scope: &Scope, default: T) -> Result<T> {
        setting.map_or(Ok(default), |setting| setting.get(scope))
    }
}

/// Fills a text in if that can be done before any step has run, so that its fault is found early.
pub fn if_known<T>(text: &Text, fill: impl FnOnce() -> Result<T>) -> Result<()> {
    if text.is_known() { fill().map(drop) } else { Ok(()) }
}
