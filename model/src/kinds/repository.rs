//! Repositories, which hold backups in restic's format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ShareSource;
use crate::document::Node;
use crate::fields::Shape::{Either, List, Text};
use crate::fields::{Fields, Object, Result, Table, field, keys_of};
use crate::limits;
use crate::problem::{Problem, quote};
use crate::value::{Secret, plain};

const DEFAULT_REGION: &str = "us-east-1";
const PASSWORD_BYTES: usize = 1024;
const S3_KEYS: [&str; 4] = ["endpoint", "region", "access_key_id", "secret_access_key"];

/// Every field can be edited. That only changes where Hostler looks, and never touches what is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    pub place: Place,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A folder that every node has mounted, or an export that a node mounts while it works there.
    Folder(ShareSource),
    S3(Box<Bucket>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    pub name: String,
    /// It has no slash at either end, and may be empty.
    pub prefix: String,
    /// `None` is Amazon's.
    pub endpoint: Option<String>,
    pub region: String,
    pub access_key_id: Secret,
    pub secret_access_key: Secret,
}

pub(crate) const KEYS: Table = keys_of!(Repository {
    place: [
        field("path", Text, "The repository's own folder, which every node has mounted."),
        field("url", Text, "`nfs://server/export` or `s3://bucket/prefix`."),
        field("options", Either(&[Text, List(&Text)]), "Mount options, for NFS."),
        field("endpoint", Text, "The URL of an S3 server other than Amazon's."),
        field("region", Text, "For S3. `us-east-1` by default."),
        field("access_key_id", Text, "For S3.").or(&["access_key"]),
        field("secret_access_key", Text, "For S3.").or(&["secret_key"]),
    ],
    password: [field("password", Text, "It encrypts the backups, which are lost without it.").required()],
});

impl Repository {
    pub(crate) fn read(fields: &Fields<'_>) -> Result<Self> {
        let scheme = fields.read("url", |url| {
            Ok(url.text()?.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()))
        })?;
        let place = match scheme.as_ref().map(Option::as_deref) {
            Some(Some("s3")) => Place::S3(Box::new(read_bucket(fields)?)),
            None | Some(Some("nfs")) => {
                if let Some((key, node)) = S3_KEYS.iter().find_map(|key| Some((key, fields.get(key)?))) {
                    return Err(node.problem(format!("`{key}` is only for an `s3://` URL; remove it")));
                }
                Place::Folder(ShareSource::read(fields, "repository")?)
            }
            Some(_) => {
                let message =
                    "this is not a repository's URL; write `nfs://server/export` or `s3://bucket/prefix`";
                return Err(fields.need("url")?.problem(message));
            }
        };
        Ok(Self { place, password: read_password(fields.need("password")?)? })
    }

    pub(super) fn write(&self, object: Object) -> Object {
        let Self { place, password } = self;
        let object = match place {
            Place::Folder(source) => source.write(object),
            Place::S3(bucket) => {
                let Bucket { name: _, prefix: _, endpoint, region, access_key_id, secret_access_key } =
                    &**bucket;
                object
                    .with("url", &place.to_string())
                    .with("endpoint", endpoint)
                    .with("region", region)
                    .with("access_key_id", access_key_id)
                    .with("secret_access_key", secret_access_key)
            }
        };
        object.with("password", password)
    }
}

impl Place {
    /// Whether both lead to the same files, whatever their options and credentials.
    pub fn is_same(&self, other: &Self) -> bool {
        let endpoint =
            |place: &Self| if let Self::S3(bucket) = place { bucket.endpoint.clone() } else { None };
        (self.to_string(), endpoint(self)) == (other.to_string(), endpoint(other))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(source) => source.fmt(f),
            Self::S3(bucket) if bucket.prefix.is_empty() => write!(f, "s3://{}", bucket.name),
            Self::S3(bucket) => write!(f, "s3://{}/{}", bucket.name, bucket.prefix),
        }
    }
}

/// The line end of a file that holds the password is not part of it, as with restic's `--password-file`.
pub(super) fn read_password(node: &Node) -> Result<Secret> {
    let password = node.text()?.trim_end_matches(['\r', '\n']);
    node.check_length("this password", password, PASSWORD_BYTES)?;
    if password.trim().is_empty() || password.contains(char::is_control) {
        return Err(node.problem("a password is one line that is not empty; correct it"));
    }
    Ok(Secret::new(password))
}

fn read_bucket(fields: &Fields<'_>) -> Result<Bucket> {
    if let Some(other) = fields.get("path").or(fields.get("options")) {
        return Err(other.problem("a repository on S3 has neither `path` nor `options`; remove this"));
    }
    let url = fields.need("url")?;
    let text = url.text()?.trim();
    url.check_length("this URL", text, limits::WORD_BYTES * 2)?;
    let mut parts = text.split('/').skip(2).filter(|part| !part.is_empty());
    let is_plain = |part: &str| {
        !matches!(part, "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let (name, prefix) = (parts.next().unwrap_or_default(), parts.collect::<Vec<_>>());
    if name.is_empty() || !is_plain(name) || !prefix.iter().all(|part| is_plain(part)) {
        let remedy = "write `s3://bucket/prefix` in letters, digits, `-`, `_` and `.`, and give the server as `endpoint`";
        return Err(url.problem(format!("this is not an S3 URL; {remedy}")));
    }
    let region = fields.read("region", |node| {
        let region = plain(node.text()?);
        node.check_length("this region", &region, limits::WORD_BYTES)?;
        if region.is_empty() || !is_plain(&region) {
            return Err(
                node.problem(format!("{} is not a region; write one such as `eu-west-1`", quote(&region)))
            );
        }
        Ok(region)
    })?;
    Ok(Bucket {
        name: name.to_owned(),
        prefix: prefix.join("/"),
        endpoint: fields.read("endpoint", read_endpoint)?,
        region: region.unwrap_or_else(|| DEFAULT_REGION.to_owned()),
        access_key_id: read_credential(fields.need("access_key_id")?)?,
        secret_access_key: read_credential(fields.need("secret_access_key")?)?,
    })
}

fn read_endpoint(node: &Node) -> Result<String> {
    let text = node.text()?.trim();
    node.check_length("this URL", text, limits::WORD_BYTES * 2)?;
    let is_bare = |url: &url::Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
    };
    let url = url::Url::parse(text).ok().filter(is_bare);
    let wrong = || {
        Problem::at(node.at, "this is not a server's URL; write one such as `https://s3.example.com:9000`")
    };
    Ok(url.ok_or_else(wrong)?.as_str().trim_end_matches('/').to_owned())
}

fn read_credential(node: &Node) -> Result<Secret> {
    let key = node.text()?.trim();
    node.check_length("this key", key, PASSWORD_BYTES)?;
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_graphic()) {
        return Err(node.problem("this key is empty, or holds a character that no key has; copy it again"));
    }
    Ok(Secret::new(key))
}
