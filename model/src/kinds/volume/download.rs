//! An image that a node fetches by its URL, or is sent, and knows by its checksum.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checksum::Checksum;
use crate::capability::{Capabilities, Capability};
use crate::document::Node;
use crate::fields::Shape::Text;
use crate::fields::{Fields, Object, Result, Secrets, Table, Written, field, keys_of};
use crate::limits;
use crate::value::Secret;

const CREDENTIAL_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Download {
    /// Empty for an image that is uploaded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
    /// In a request that gives only `checksums`, it is [`Checksum::UNKNOWN`] until the scheduler has pinned it.
    #[serde(flatten)]
    pub checksum: Checksum,
    /// The URL of the list that the checksum is taken from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksums: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<Box<Login>>,
}

/// What the image's server asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Login {
    Basic { username: String, password: Secret },
    Bearer(Secret),
}

pub(crate) const KEYS: Table = keys_of!(Download {
    url: [field(
        "url",
        Text,
        "Where to download it from. Without it, the volume waits for `hostler volume import`."
    )],
    checksum: [field("sha256", Text, "Its checksum."), field("sha512", Text, "Its checksum.")],
    checksums: [field("checksums", Text, "The URL of a list that has its checksum, such as SHA256SUMS.")],
    login: [
        field("username", Text, "For a server that asks for a login."),
        field("password", Text, "Goes with `username`."),
        field("token", Text, "For a server that asks for a bearer token."),
    ],
});

/// A URL without its query, which may be a signature that lets anyone fetch the file.
pub fn public_url(url: &str) -> String {
    url.split_once('?').map_or_else(|| url.to_owned(), |(plain, _)| format!("{plain}?…"))
}

impl Download {
    pub fn upload(sha256: String) -> Self {
        Self { url: String::new(), checksum: Checksum::Sha256(sha256), checksums: None, login: None }
    }

    pub fn is_upload(&self) -> bool {
        self.url.is_empty()
    }

    pub fn is_pinned(&self) -> bool {
        self.checksum != Checksum::UNKNOWN
    }

    pub(in crate::kinds) fn capabilities(&self) -> Capabilities {
        let Self { url: _, checksum: _, checksums: _, login } = self;
        Capability::Images.when(login.is_some())
    }
}

impl fmt::Display for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_upload() { "from the upload".to_owned() } else { public_url(&self.url) })
    }
}

impl Written for Download {
    fn written(&self, secrets: Secrets) -> Value {
        let Self { url, checksum, checksums, login } = self;
        let shown = |url: &String| if secrets == Secrets::Shown { url.clone() } else { public_url(url) };
        let object = Object::new(secrets)
            .with("url", &Some(url).filter(|_| !self.is_upload()).map(shown))
            .with(checksum.algorithm(), &self.is_pinned().then(|| checksum.digest().to_owned()))
            .with("checksums", &checksums.as_ref().map(shown));
        match login.as_deref() {
            None => object,
            Some(Login::Basic { username, password }) => {
                object.with("username", username).with("password", password)
            }
            Some(Login::Bearer(token)) => object.with("token", token),
        }
        .into()
    }
}

pub(super) fn read(node: &Node) -> Result<Download> {
    let fields = Fields::of(node, "image", &[KEYS])?;
    let stated =
        |node: &Node, digits| Checksum::stated(node.text()?, digits).map_err(|why| node.problem(why));
    let checksums = fields.read("checksums", http_url)?;
    let checksum = match (fields.get("sha256"), fields.get("sha512")) {
        (Some(digest), None) => stated(digest, 64)?,
        (None, Some(digest)) => stated(digest, 128)?,
        (None, None) if checksums.is_some() => Checksum::UNKNOWN,
        _ => {
            return Err(
                node.problem("an image by URL needs one checksum; give `sha256`, `sha512` or `checksums`")
            );
        }
    };
    let login = read_login(node, &fields)?.map(Box::new);
    let url = match checksums.is_some() || login.is_some() {
        true => http_url(fields.need("url")?)?,
        false => fields.read("url", http_url)?.unwrap_or_default(),
    };
    Ok(Download { url, checksum, checksums, login })
}

fn read_login(image: &Node, fields: &Fields<'_>) -> Result<Option<Login>> {
    let one_line = |node: &Node| {
        let text = node.text()?.trim_end_matches(['\r', '\n']);
        node.check_length("this", text, CREDENTIAL_BYTES)?;
        if text.contains(char::is_control) {
            return Err(node.problem("this has several lines, or a control character; give one line"));
        }
        Ok(text.to_owned())
    };
    match (
        fields.read("username", one_line)?,
        fields.read("password", one_line)?,
        fields.read("token", one_line)?,
    ) {
        (None, None, None) => Ok(None),
        (Some(username), Some(password), None) => {
            Ok(Some(Login::Basic { username, password: Secret::new(password) }))
        }
        (None, None, Some(token)) => Ok(Some(Login::Bearer(Secret::new(token)))),
        _ => {
            Err(image.problem("a login is either `username` with `password`, or `token`; give one of those"))
        }
    }
}

fn http_url(node: &Node) -> Result<String> {
    let url = node.text()?.trim();
    node.check_length("this URL", url, limits::URL_BYTES)?;
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let garbled = url.contains(|c: char| c.is_whitespace() || c.is_control());
    if !matches!(scheme.as_str(), "http" | "https") || host.is_empty() || garbled {
        return Err(
            node.problem("this is not an HTTP URL; write one such as `https://example.com/disk.qcow2`")
        );
    }
    if host.contains('@') {
        return Err(node.problem(
            "anyone who can list volumes would see this URL's password; use `username` and `password`",
        ));
    }
    Ok(format!("{scheme}://{rest}"))
}
