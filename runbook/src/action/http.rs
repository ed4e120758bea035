//! `http`: one call. It follows no redirect and repeats nothing by itself, so a token goes only where the step says.

use std::path::Path;
use std::time::Duration;

use hostler_api::root_cause;
use hostler_model::document::Node;
use hostler_model::fields::{Field, Fields, Table};
use hostler_model::problem::Problem;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Method, Url};

use super::{Expected, file};
use crate::reply::{Reply, TryFailure};
use crate::value::{LIMIT, Pairs, Result, Scope, Setting, Text, Tree, if_known};
use crate::xml::parse_xml;
use hostler_client::{escape, parse_duration};

pub const FIELDS: Table = &[
    Field::named("url"),
    Field::named("method"),
    Field::named("headers"),
    Field::named("query"),
    Field::named("json"),
    Field::named("xml"),
    Field::named("form"),
    Field::named("text").or(&["body"]),
    Field::named("expect").or(&["status", "expected", "expect_status", "expected_status"]),
    Field::named("timeout"),
    Field::named("ca").or(&["ca_file", "ca_cert"]),
];
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Http {
    url: Text,
    method: Option<Setting<Method>>,
    headers: Pairs,
    query: Pairs,
    body: Option<Body>,
    expected: Expected,
    timeout: Option<Setting<Duration>>,
    ca: Option<Text>,
}

enum Body {
    Json(Tree),
    Xml(Text),
    Form(Pairs),
    Text(Tree),
}

pub struct Ready {
    client: reqwest::Client,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<String>,
    expected: Expected,
    timeout: Duration,
}

fn method(text: &str) -> std::result::Result<Method, String> {
    text.to_ascii_uppercase()
        .parse()
        .map_err(|_| "this is not an HTTP method; write one such as `POST`".to_owned())
}

fn encoded(pairs: &Pairs, scope: &Scope) -> Result<String> {
    let pairs = pairs.fill(scope)?;
    Ok(pairs
        .iter()
        .map(|(name, value, _)| format!("{}={}", escape::url(name), escape::url(value)))
        .collect::<Vec<_>>()
        .join("&"))
}

/// A value that begins the URL is its base. Any other adds nothing to its structure, except a path that follows a base.
fn in_url(value: &str, before: &str, base: &str) -> std::result::Result<String, &'static str> {
    let is_in_authority = before.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?', '#']));
    let is_after_host = before == base || (is_in_authority && !before.ends_with(['/', ':', '@', '.']));
    match value {
        _ if before.is_empty() => Ok(value.trim().to_owned()),
        _ if value.starts_with('/') && is_after_host => Ok(value.to_owned()),
        _ if before == base && is_in_authority && !value.is_empty() => {
            Err("it would become part of the host's name")
        }
        _ if is_in_authority && value.chars().all(|c| c.is_alphanumeric() || "-._:[]".contains(c)) => {
            Ok(value.to_owned())
        }
        "." | ".." | "" if before.ends_with('/') && !before.contains('?') => {
            Err("it is empty or only dots, and would lead to another path")
        }
        _ => Ok(escape::url(value)),
    }
}

fn in_xml(value: &str, before: &str) -> std::result::Result<String, &'static str> {
    let is_within = |open, close| before.rfind(open) > before.rfind(close);
    if is_within("<![CDATA[", "]]>") {
        return Ok(format!("]]>{}<![CDATA[", escape::xml(value)));
    }
    Ok(escape::xml(value))
}

impl Body {
    fn read(fields: &Fields<'_>) -> Result<Option<Self>> {
        let mut given =
            ["json", "xml", "form", "text"].into_iter().filter_map(|key| Some((key, fields.get(key)?)));
        let Some((key, node)) = given.next() else { return Ok(None) };
        if let Some((_, second)) = given.next() {
            return Err(second.problem(format!("this call has a `{key}` body already; keep one")));
        }
        Ok(Some(match key {
            "json" => Self::Json(Tree::read(node)?),
            "xml" => Self::Xml(Self::read_xml(node)?),
            "form" => Self::Form(Pairs::read(node)?),
            _ => Self::Text(Tree::read(node)?),
        }))
    }

    /// A character reference is well-formed only where a value can do no harm: not in a name, nor between attributes.
    fn read_xml(node: &Node) -> Result<Text> {
        let text = Text::read(node)?;
        if text.template.whole().is_none() {
            let remedy = "references may stand in text and in quoted attributes";
            parse_xml(text.outline("&#48;").trim())
                .map_err(|error| node.problem(format!("this is not well-formed XML: {error}; {remedy}")))?;
        }
        Ok(text)
    }

    /// Returns the body and its media type.
    fn fill(&self, scope: &Scope) -> Result<(String, &'static str)> {
        Ok(match self {
            Self::Json(tree) => (tree.value(scope)?.to_string(), "application/json"),
            Self::Form(pairs) => (encoded(pairs, scope)?, "application/x-www-form-urlencoded"),
            Self::Text(tree) => (file::content(tree, scope)?, "text/plain; charset=utf-8"),
            Self::Xml(text) => {
                let xml = if text.template.whole().is_some() {
                    text.fill(scope)?
                } else {
                    text.escaped(scope, in_xml)?
                };
                parse_xml(xml.trim()).map_err(|error| {
                    text.problem(format!("with its values, this is not well-formed XML: {error}"))
                })?;
                (xml.trim_start().to_owned(), "application/xml")
            }
        })
    }
}

impl Http {
    pub fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            url: Text::read(fields.need("url")?)?,
            method: fields.read("method", |node| Setting::read(node, method))?,
            headers: fields.read("headers", Pairs::read)?.unwrap_or_default(),
            query: fields.read("query", Pairs::read)?.unwrap_or_default(),
            body: Body::read(fields)?,
            expected: Expected::read(fields, 200..=299)?,
            timeout: fields.read("timeout", |node| Setting::read(node, parse_duration))?,
            ca: fields.read("ca", Text::read)?,
        })
    }

    pub fn texts(&self) -> Vec<&Text> {
        let mut texts = match &self.body {
            Some(Body::Json(tree) | Body::Text(tree)) => tree.texts(),
            Some(Body::Xml(text)) => vec![text],
            Some(Body::Form(pairs)) => pairs.texts().collect(),
            None => Vec::new(),
        };
        texts.extend(
            [&self.url].into_iter().chain(&self.ca).chain(self.headers.texts()).chain(self.query.texts()),
        );
        texts.extend(
            self.method
                .iter()
                .map(|method| &method.text)
                .chain(self.timeout.iter().map(|timeout| &timeout.text)),
        );
        texts
    }

    pub fn check(&self, scope: &Scope) -> Result<()> {
        if_known(&self.url, || self.url(scope))?;
        let scheme = self.url.outline("http://").to_ascii_lowercase();
        if !scheme.trim().starts_with("http://") && !scheme.trim().starts_with("https://") {
            return Err(self
                .url
                .problem("this is not a URL; write one that begins with `https://` or `http://`"));
        }
        self.method.iter().try_for_each(|method| if_known(&method.text, || method.get(scope)))?;
        self.timeout.iter().try_for_each(|timeout| if_known(&timeout.text, || timeout.get(scope)))?;
        if self.headers.texts().all(Text::is_known) { self.headers(scope).map(drop) } else { Ok(()) }
    }

    fn url(&self, scope: &Scope) -> Result<Url> {
        let first = self
            .url
            .template
            .0
            .first()
            .cloned()
            .filter(|part| matches!(part, hostler_model::document::Part::Reference(_)));
        let base = Text {
            at: self.url.at,
            template: hostler_model::document::Template(first.into_iter().collect()),
        }
        .fill(scope)?;
        let mut text = self.url.escaped(scope, |value, before| in_url(value, before, base.trim()))?;
        // People give a base URL with or without a slash at its end.
        if base.trim().ends_with('/') && text[base.trim().len()..].starts_with('/') {
            text.remove(base.trim().len());
        }
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| {
            self.url.problem(format!(
                "{} is not a URL; write one that begins with `https://` or `http://`",
                hostler_model::problem::quote(&hostler_client::mask::text(&text))
            ))
        })
    }

    fn headers(&self, scope: &Scope) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value, at) in self.headers.fill(scope)? {
            let name: HeaderName = name
                .trim()
                .parse()
                .map_err(|_| Problem::at(at, "this cannot name a header; use letters, digits and `-`"))?;
            // A token from a file ends in a line break.
            let value = HeaderValue::from_bytes(value.trim().as_bytes());
            headers.append(
                name,
                value.map_err(|_| {
                    Problem::at(at, "this header's value holds a line break or a control character")
                })?,
            );
        }
        Ok(headers)
    }

    fn client(&self, folder: &Path, scope: &Scope, url: &Url) -> Result<reqwest::Client> {
        hostler_api::tls::install_default_provider();
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        // A connection that is used again may be closed just as the call goes out, and nobody could tell what became of it.
        builder =
            builder.pool_max_idle_per_host(0).user_agent(concat!("hostler/", env!("CARGO_PKG_VERSION")));
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
        {
            builder = builder.no_proxy();
        }
        if let Some(ca) = &self.ca {
            let path = folder.join(ca.fill(scope)?);
            let pem = hostler_client::request_file::read_bounded(&path).map_err(|error| ca.problem(error))?;
            let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_only(
                certificates
                    .ok_or_else(|| ca.problem(format!("{} holds no certificate in PEM", path.display())))?,
            );
        }
        builder
            .build()
            .map_err(|error| self.url.problem(format!("cannot set up the call: {}", root_cause(&error))))
    }

    pub fn prepare(&self, folder: &Path, scope: &Scope) -> Result<Ready> {
        let mut url = self.url(scope)?;
        let mut headers = self.headers(scope)?;
        let query = encoded(&self.query, scope)?;
        if !query.is_empty() {
            url.set_query(Some(&url.query().map_or(query.clone(), |written| format!("{written}&{query}"))));
        }
        let body = self.body.as_ref().map(|body| body.fill(scope)).transpose()?;
        if let Some((_, media_type)) = &body {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media_type));
        }
        let method = Setting::get_or(
            self.method.as_ref(),
            scope,
            if body.is_some() { Method::POST } else { Method::GET },
        )?;
        // Some servers refuse these without a length.
        let body = body
            .map(|(body, _)| body)
            .or([Method::POST, Method::PUT, Method::PATCH].contains(&method).then(String::new));
        if body.as_ref().is_some_and(String::is_empty) {
            headers.insert(reqwest::header::CONTENT_LENGTH, 0.into());
        }
        let timeout = Setting::get_or(self.timeout.as_ref(), scope, TIMEOUT)?;
        Ok(Ready {
            client: self.client(folder, scope, &url)?,
            method,
            url,
            headers,
            body,
            expected: self.expected.clone(),
            timeout,
        })
    }
}

impl Ready {
    /// Without the query and the password, which may hold secrets that nobody has marked.
    pub fn target(&self) -> String {
        format!("{} {}{}", self.method, self.url.origin().ascii_serialization(), self.url.path())
    }

    pub async fn act(&self, left: Option<Duration>) -> std::result::Result<Reply, TryFailure> {
        let timeout = left.map_or(self.timeout, |left| left.min(self.timeout));
        let failed = |error: reqwest::Error| {
            let error = error.without_url();
            let cause = if error.is_timeout() { "it timed out".to_owned() } else { root_cause(&error) };
            let why = format!("{} got no answer: {cause}", self.target());
            if error.is_connect() { TryFailure::clear(why) } else { TryFailure::unclear(why) }
        };
        let mut request = self
            .client
            .request(self.method.clone(), self.url.clone())
            .headers(self.headers.clone())
            .timeout(timeout);
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        let status = response.status();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend(chunk);
            if body.len() > LIMIT {
                let why =
                    format!("the response to {} is past the limit of {} MiB", self.target(), LIMIT >> 20);
                return Err(TryFailure { is_unclear: status.is_success(), ..TryFailure::clear(why) });
            }
        }
        let header = |(name, value): (&HeaderName, &HeaderValue)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let reply = Reply {
            headers: response.headers().iter().map(header).collect(),
            ..Reply::new(status.as_u16().into(), body)
        };
        if self.expected.allows(reply.status) {
            return Ok(reply);
        }
        let hint = if status.is_redirection() { ", and redirects are not followed" } else { "" };
        // A gateway that has given up does not know either, and a success or a pointer to the result has made something.
        let is_unclear = matches!(status.as_u16(), 200..=299 | 302 | 303 | 504);
        Err(TryFailure {
            is_unclear,
            ..TryFailure::clear(format!("{} was answered with {status}{hint}", self.target()))
        }
        .with(reply))
    }
}
