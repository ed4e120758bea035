//! Templates such as `{range .items[*]}{.name}{"\n"}{end}`, as kubectl's `-o jsonpath=` takes them.

use std::str::FromStr;
use std::sync::LazyLock;

use hostler_model::document::text_of;
use hostler_model::problem::{Invalid, quote};
use regex::{Captures, Regex};
use serde_json::Value;
use serde_json_path::JsonPath;

/// The deepest that ranges can be nested.
const DEEPEST: usize = 16;

#[derive(Debug)]
pub struct Template(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Text(String),
    Values(Path),
    Range(Path, Template),
}

#[derive(Debug)]
struct Path {
    plain: JsonPath,
    /// The rest of a path that begins with `.items`. kubectl's lists have that key, and Hostler's are bare arrays.
    within_items: Option<JsonPath>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap_or_else(|error| unreachable!("{error}"))
}

/// Text, or what is between braces.
static PIECE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\{((?:"(?:\\.|[^"\\])*"|'[^']*'|[^{}"'])*)\}|[^{]+|\{"#));
/// A key after a dot. The strings and numbers of a filter are matched first, so that no dot in them counts.
static KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#""(?:\\.|[^"\\])*"|'[^']*'|[=<>] *-?\d+\.\d+|(\.\.?)((?:\\\.|[\w/-])+)"#));

impl FromStr for Path {
    type Err = Invalid;

    /// RFC 9535 allows no `-`, `/` or `\.` after a dot, and labels have those, so each key is put in brackets.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bare = text.trim().trim_start_matches(['$', '@']);
        let dotted = match bare {
            "" | "." => String::new(),
            _ if bare.starts_with(['.', '[']) => {
                bare.replacen(".[", "[", usize::from(bare.starts_with(".[")))
            }
            _ => format!(".{bare}"),
        };
        let bracketed = KEY.replace_all(&dotted, |found: &Captures<'_>| match (found.get(1), found.get(2)) {
            (Some(dots), Some(key)) => {
                format!("{}['{}']", if dots.len() == 2 { ".." } else { "" }, key.as_str().replace("\\.", "."))
            }
            _ => found[0].to_owned(),
        });
        if bracketed.contains("['metadata']") || bracketed.contains("['status']['phase']") {
            return Err(Invalid(format!(
                "{} is a path of Kubernetes; here, `.name`, `.labels` and `.phase` are at the top",
                quote(text)
            )));
        }
        let parse = |path: &str| {
            JsonPath::parse(&format!("${path}")).map_err(|_| {
                Invalid(format!("{} is not a JSONPath; write one such as `{{.items[*].name}}`", quote(text)))
            })
        };
        Ok(Self {
            plain: parse(&bracketed)?,
            within_items: bracketed.strip_prefix("['items']").map(parse).transpose()?,
        })
    }
}

impl Path {
    fn find<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        self.within_items.as_ref().filter(|_| value.is_array()).unwrap_or(&self.plain).query(value).all()
    }
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let fault = |why: &str| Invalid(format!("the template {} {why}", quote(text)));
        if text.trim().is_empty() {
            return Err(Invalid("the template is empty; write one such as `jsonpath={.name}`".to_owned()));
        }
        if !text.contains('{') {
            return Ok(Self(vec![Piece::Values(text.parse()?)]));
        }
        let (mut pieces, mut outer) = (Vec::new(), Vec::new());
        for found in PIECE.captures_iter(text) {
            let piece = match found.get(1).map(|inner| inner.as_str().trim()) {
                None if &found[0] == "{" => return Err(fault("has a `{` without its `}`")),
                None => Piece::Text(found[0].to_owned()),
                Some("end") => {
                    let (path, around) =
                        outer.pop().ok_or_else(|| fault("has an `{end}` without a `{range}`"))?;
                    Piece::Range(path, Self(std::mem::replace(&mut pieces, around)))
                }
                Some(inner) if inner.starts_with(['"', '\'']) => {
                    let string = serde_json::from_str(
                        &inner.replace('\'', if inner.starts_with('"') { "'" } else { "\"" }),
                    );
                    Piece::Text(string.map_err(|_| fault("has a string that cannot be read"))?)
                }
                Some(inner) => match inner.strip_prefix("range ") {
                    Some(_) if outer.len() == DEEPEST => {
                        return Err(fault("has too many ranges inside each other"));
                    }
                    Some(path) => {
                        outer.push((path.parse()?, std::mem::take(&mut pieces)));
                        continue;
                    }
                    None => Piece::Values(inner.parse()?),
                },
            };
            pieces.push(piece);
        }
        if outer.is_empty() { Ok(Self(pieces)) } else { Err(fault("has a `{range}` without an `{end}`")) }
    }
}

impl Template {
    /// Several values of one path are set apart by spaces. A value that is missing or `null` is no text.
    pub fn fill(&self, value: &Value) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Values(path) => {
                Vec::from_iter(path.find(value).into_iter().filter(|found| !found.is_null()).map(text_of))
                    .join(" ")
            }
            Piece::Range(path, inner) => {
                let found = path.find(value);
                match found.as_slice() {
                    [Value::Array(items)] => items.iter().map(|item| inner.fill(item)).collect(),
                    _ => found.into_iter().map(|item| inner.fill(item)).collect(),
                }
            }
        };
        self.0.iter().map(text).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Template;

    #[test]
    fn templates_mean_what_they_do_in_kubectl() {
        let vms = json!([
            {"name": "web", "phase": "Running", "vcpus": 2, "addresses": ["10.0.0.2", "10.0.1.2"], "labels": {"a.b/c-d": "x"}},
            {"name": "db", "phase": "Stopped", "vcpus": 4, "addresses": [], "node": null},
        ]);
        for (template, meant) in [
            ("{.items[*].name}", "web db"),
            ("{[*].name}", "web db"),
            (".items[1].vcpus", "4"),
            ("{$[0].addresses}", r#"["10.0.0.2","10.0.1.2"]"#),
            (r"{.items[0].labels.a\.b/c-d}", "x"),
            ("{.items[0].labels['a.b/c-d']}", "x"),
            (r#"{.items[?(@.phase=="Running")].addresses[0]}"#, "10.0.0.2"),
            ("{.items[?(@.vcpus > 2.5)].name}", "db"),
            ("{..name}", "web db"),
            (
                r#"{range .items[*]}{.name}{"\t"}{.node}:{range .addresses[*]}<{@}>{end}{'\n'}{end}"#,
                "web\t:<10.0.0.2><10.0.1.2>\ndb\t:\n",
            ),
            ("{range .items}{.name};{end}", "web;db;"),
            ("{.items[*].nothing}", ""),
        ] {
            assert_eq!(template.parse::<Template>().unwrap().fill(&vms), meant, "{template}");
        }
        for template in ["", "{.name", "{range .items[*]}", "{end}", "{.items[}", &"{range .a}".repeat(1000)]
        {
            assert!(template.parse::<Template>().is_err(), "{template}");
        }
    }
}
