//! The image that a volume starts from.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::Node;
use crate::fields::Shape::Text;
use crate::fields::{Fields, Result, Secrets, Table, Written, field, keys_of};
use crate::jobs::parse_backup_id;
use crate::limits;
use crate::problem::quote;
use crate::value::{Name, fold, plain};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Image {
    /// A file name in one of the node's image folders.
    Named(String),
    Url(Download),
    Backup(Box<BackupImage>),
}

/// One disk of a VM's backup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupImage {
    pub repository: Name,
    /// The backup's id, or the start of that.
    pub backup: String,
    /// The name that the disk's volume had at the backup.
    pub volume: Name,
}

pub(super) const BACKUP_KEYS: Table = keys_of!(BackupImage {
    repository: [field("repository", Text, "The repository's name.").required()],
    backup: [field("backup", Text, "The backup's id.").required()],
    volume: [field("volume", Text, "The name that the disk's volume had at the backup.").required()],
});

impl Image {
    /// Whether both give the same disk. A checksum does, from wherever it is fetched.
    pub fn is_same(a: Option<&Self>, b: Option<&Self>) -> bool {
        match (a, b) {
            (Some(Self::Url(a)), Some(Self::Url(b))) => a.checksum == b.checksum,
            _ => a == b,
        }
    }

    /// What a node calls the file, in an image folder or in its cache. A disk of a backup is no file.
    pub fn file_name(&self) -> Option<String> {
        match self {
            Self::Named(name) => Some(name.clone()),
            Self::Url(download) => Some(download.checksum.file_name()),
            Self::Backup(_) => None,
        }
    }

    /// Whether `name` is a file name and no path.
    pub fn is_file_name(name: &str) -> bool {
        !matches!(name, "" | "." | "..")
            && name.len() <= 255
            && !name.contains(|c: char| c == '/' || c == '\\' || c.is_control())
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Url(download) => download.fmt(f),
            Self::Backup(image) => write!(f, "backup {:.8}", image.backup),
        }
    }
}

impl Written for Image {
    fn written(&self, secrets: Secrets) -> Value {
        match self {
            Self::Url(download) if secrets != Secrets::Shown => {
                json!(Download { url: download.public_url(), checksum: download.checksum.clone() })
            }
            Self::Url(_) | Self::Named(_) | Self::Backup(_) => json!(self),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Download {
    /// Empty for an image that is uploaded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
    #[serde(flatten)]
    pub checksum: Checksum,
}

pub(crate) const KEYS: Table = keys_of!(Download {
    url: [field(
        "url",
        Text,
        "Where to download it from. Without it, the volume waits for `hostler volume import`."
    )],
    checksum: [field("sha256", Text, "Its checksum."), field("sha512", Text, "Its checksum.")],
});

impl Download {
    pub fn is_upload(&self) -> bool {
        self.url.is_empty()
    }

    /// The URL without its query, which may be a signature that lets anyone fetch the image.
    pub fn public_url(&self) -> String {
        self.url.split_once('?').map_or_else(|| self.url.clone(), |(plain, _)| format!("{plain}?…"))
    }
}

impl fmt::Display for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_upload() { "from the upload".to_owned() } else { self.public_url() })
    }
}

/// A digest in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checksum {
    Sha256(String),
    Sha512(String),
}

impl Checksum {
    /// What a node calls the image in its cache. Whatever the digest holds, this is a plain file name.
    pub fn file_name(&self) -> String {
        let (algorithm, digest) = match self {
            Self::Sha256(digest) => ("sha256", digest),
            Self::Sha512(digest) => ("sha512", digest),
        };
        format!("{algorithm}-{}", digest.replace(|c: char| !c.is_ascii_hexdigit(), ""))
    }
}
pub(crate) fn read(node: &Node) -> Result<Image> {
    if !node.is_map() {
        let name = node.trimmed()?;
        if name.contains("://") {
            return Err(node.problem("an image by URL needs a checksum; write `{url: …, sha256: …}`"));
        }
        if !Image::is_file_name(&name) {
            let remedy = "put the image in one of the node's image folders, and give its name alone";
            return Err(node.problem(format!("{} is not a file name; {remedy}", quote(&name))));
        }
        return Ok(Image::Named(name));
    }
    if node.entries()?.iter().any(|entry| fold(&entry.key) == "backup") {
        let fields = Fields::of(node, "image", &[BACKUP_KEYS])?;
        let backup = fields.need("backup")?;
        return Ok(Image::Backup(Box::new(BackupImage {
            repository: fields.need("repository")?.parse()?,
            backup: parse_backup_id(backup.text()?).map_err(|invalid| backup.problem(invalid))?,
            volume: fields.need("volume")?.parse()?,
        })));
    }
    let fields = Fields::of(node, "image", &[KEYS])?;
    let checksum = match (fields.get("sha256"), fields.get("sha512")) {
        (Some(digest), None) => Checksum::Sha256(hex_digest(digest, 64)?),
        (None, Some(digest)) => Checksum::Sha512(hex_digest(digest, 128)?),
        _ => return Err(node.problem("an image by URL needs one checksum; give `sha256` or `sha512`")),
    };
    Ok(Image::Url(Download { url: fields.read("url", image_url)?.unwrap_or_default(), checksum }))
}

fn image_url(node: &Node) -> Result<String> {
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
        return Err(
            node.problem("anyone who can list volumes would see this URL's password; use a URL without one")
        );
    }
    Ok(format!("{scheme}://{rest}"))
}

fn hex_digest(node: &Node, digits: usize) -> Result<String> {
    let digest = plain(node.text()?).to_ascii_lowercase();
    if digest.len() != digits || !digest.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(node.problem(format!(
            "{} is not this kind of checksum; give its {digits} hex digits",
            quote(&digest)
        )));
    }
    Ok(digest)
}
