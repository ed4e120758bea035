//! Conditions on labels, with Kubernetes' meaning, and the syntax of `-l`.

use std::collections::BTreeSet;
use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::problem::{Invalid, invalid, quote};
use crate::value::{Labels, check_label_key, check_label_value, fold, keyword};

keyword! {
    Operator, "operator" {
        In = "In",
        NotIn = "NotIn",
        Exists = "Exists" | "Exist",
        DoesNotExist = "DoesNotExist",
        Gt = "Gt",
        Lt = "Lt",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub values: BTreeSet<String>,
}

impl Requirement {
    /// Checks the values against the operator. The key's and each value's own syntax are the caller's to check.
    pub fn new(key: String, operator: Operator, mut values: Vec<String>) -> Result<Self, Invalid> {
        match (operator, values.as_mut_slice()) {
            (Operator::In | Operator::NotIn, []) => {
                invalid!("`{operator}` needs `values`; list at least one")
            }
            (Operator::Exists | Operator::DoesNotExist, [_, ..]) => {
                invalid!("`{operator}` takes no values; remove them, or use `In` or `NotIn`")
            }
            (Operator::Gt | Operator::Lt, [bound]) => match bound.parse::<i64>() {
                Ok(number) => *bound = number.to_string(),
                Err(_) => invalid!("`{operator}` cannot compare with {}; use a whole number", quote(bound)),
            },
            (Operator::Gt | Operator::Lt, _) => {
                invalid!("`{operator}` takes one value; list just one whole number")
            }
            _ => {}
        }
        Ok(Self { key, operator, values: values.into_iter().collect() })
    }

    /// `value` is `None` where the label is missing.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.contains(value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.admits(labels.get(&self.key).map(String::as_str))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values = Vec::from_iter(self.values.iter().map(String::as_str)).join(",");
        match self.operator {
            Operator::In if self.values.len() == 1 => write!(f, "{key}={values}"),
            Operator::NotIn if self.values.len() == 1 => write!(f, "{key}!={values}"),
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => f.write_str(key),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
        }
    }
}

impl FromStr for Requirement {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let signs = [
            ("!=", Operator::NotIn),
            ("==", Operator::In),
            ("=", Operator::In),
            (">", Operator::Gt),
            ("<", Operator::Lt),
        ];
        let signed = signs.into_iter().find_map(|(sign, operator)| Some((text.split_once(sign)?, operator)));
        let (key, operator, values) = if let Some((head, rest)) = text.split_once('(') {
            let words = Vec::from_iter(head.split_whitespace());
            let list = rest.trim_end().strip_suffix(')');
            match (words.as_slice(), list) {
                ([key, word], Some(list))
                    if let Ok(operator @ (Operator::In | Operator::NotIn)) = word.parse() =>
                {
                    (*key, operator, list.split(',').collect())
                }
                _ => {
                    invalid!("{} is not a condition; write `key in (a,b)` or `key notin (a,b)`", quote(text))
                }
            }
        } else if let Some(((key, value), operator)) = signed {
            (key, operator, vec![value])
        } else if let Some(key) = text.trim().strip_prefix('!') {
            (key, Operator::DoesNotExist, Vec::new())
        } else {
            (text, Operator::Exists, Vec::new())
        };
        let values: Vec<_> = values.into_iter().map(|value| value.trim().to_owned()).collect();
        check_label_key(key.trim())?;
        if matches!(operator, Operator::In | Operator::NotIn) {
            values.iter().try_for_each(|value| check_label_value(value))?;
        }
        Self::new(key.trim().to_owned(), operator, values)
    }
}

/// Conditions that must all hold. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Selector {
    #[serde(rename = "matchLabels", skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(rename = "matchExpressions", skip_serializing_if = "Vec::is_empty")]
    pub expressions: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        super::unmatched(&self.labels, labels).is_none()
            && self.expressions.iter().all(|expression| expression.matches(labels))
    }

    /// As people write it: as plain labels, where those say it all.
    pub fn plainly(&self) -> serde_json::Value {
        let is_plain = self.expressions.is_empty() && !self.labels.keys().any(|key| is_kubernetes_key(key));
        if is_plain { serde_json::json!(self.labels) } else { serde_json::json!(self) }
    }

    /// Labels of which whatever matches has one, to look it up by. There may be none.
    pub fn anchors(&self) -> Vec<(&str, &str)> {
        if let Some((key, value)) = self.labels.first_key_value() {
            return vec![(key, value)];
        }
        let listing = self.expressions.iter().find(|expression| expression.operator == Operator::In);
        listing.iter().flat_map(|found| found.values.iter().map(|value| (&*found.key, &**value))).collect()
    }
}

pub(super) fn is_kubernetes_key(key: &str) -> bool {
    ["matchlabels", "matchexpressions"].contains(&fold(key).as_str())
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        f.write_str(&Vec::from_iter(pairs.chain(self.expressions.iter().map(ToString::to_string))).join(","))
    }
}

impl FromStr for Selector {
    type Err = Invalid;

    /// An empty one is refused: it is usually an unset variable, and would match everything.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() {
            invalid!("the selector is empty; write one such as `tier=web`");
        }
        let mut is_in_list = false;
        let conditions = text.split(|c| {
            is_in_list = (is_in_list || c == '(') && c != ')';
            c == ',' && !is_in_list
        });
        Ok(Self { labels: Labels::new(), expressions: conditions.map(str::parse).collect::<Result<_, _>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_kubectl_means_what_it_does_there() {
        let labels =
            [("tier", "web"), ("cores", "08"), ("gpu", "")].map(|(k, v)| (k.into(), v.into())).into();
        let matching = "tier=web; tier == web,gpu; gpu=; zone!=a; tier in (db, web),!zone; zone notin (a,b); cores>7; cores<9";
        let others = "tier=Web; tier!=web; zone; !gpu; zone=; tier notin (db,web); cores>8; tier>0; tier=web,zone in (a)";
        for (texts, expected) in [(matching, true), (others, false)] {
            for text in texts.split(';') {
                let selector: Selector = text.parse().unwrap();
                assert_eq!(selector.matches(&labels), expected, "{text}");
                assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }
    }

    #[test]
    fn what_is_no_selector_is_refused() {
        for text in [
            "",
            " ",
            "a=b,",
            "=b",
            "a=b=c",
            "a in b",
            "a in (b",
            "a gt (1)",
            "a>b",
            "!a=b",
            "a b",
            "a in (b))",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
