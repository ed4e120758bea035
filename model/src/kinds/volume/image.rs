//! The image that a volume starts from.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::download::{self, Download};
use crate::document::Node;
use crate::fields::Shape::Text;
use crate::fields::{Fields, Result, Secrets, Table, Written, field, keys_of};
use crate::jobs::parse_backup_id;
use crate::problem::quote;
use crate::value::{Name, fold};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Image {
    /// A file name in one of the node's image folders.
    Named(String),
    Url(Box<Download>),
    Backup(Box<BackupImage>),
    Volume(Box<VolumeImage>),
}

/// Another volume of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeImage {
    pub volume: Name,
    /// Without one, the volume is copied as it is when the copy is placed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Name>,
}

pub(super) const VOLUME_KEYS: Table = keys_of!(VolumeImage {
    volume: [field("volume", Text, "The volume to copy, on whichever node it is.").required()],
    snapshot: [field("snapshot", Text, "One of its snapshots. The default is its present state.")],
});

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

    /// What a node calls the file, in an image folder or in its cache. Any other image is no file.
    pub fn file_name(&self) -> Option<String> {
        match self {
            Self::Named(name) => Some(name.clone()),
            Self::Url(download) => Some(download.checksum.file_name()),
            Self::Backup(_) | Self::Volume(_) => None,
        }
    }

    /// Whether an ISO can be uploaded or deleted under this name.
    pub fn is_iso_name(name: &str) -> bool {
        Self::is_file_name(name) && name.trim() == name && name.to_ascii_lowercase().ends_with(".iso")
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
            Self::Volume(image) => write!(f, "volume \"{}\"", image.volume),
        }
    }
}

impl Written for Image {
    fn written(&self, secrets: Secrets) -> Value {
        match self {
            Self::Url(download) => download.written(secrets),
            Self::Named(_) | Self::Backup(_) | Self::Volume(_) => json!(self),
        }
    }
}

pub(crate) fn read(node: &Node) -> Result<Image> {
    if !node.is_map() {
        let name = node.trimmed()?;
        if name.contains("://") {
            return Err(node.problem(
                "an image by URL needs a checksum; write `{url: …, sha256: …}` or `{url: …, checksums: …}`",
            ));
        }
        if !Image::is_file_name(&name) {
            let remedy = "put the image in one of the node's image folders, and give its name alone";
            return Err(node.problem(format!("{} is not a file name; {remedy}", quote(&name))));
        }
        return Ok(Image::Named(name));
    }
    let entries = node.entries()?;
    let has = |keys: &[&str]| entries.iter().any(|entry| keys.contains(&fold(&entry.key).as_str()));
    if has(&["backup", "repository"]) {
        let fields = Fields::of(node, "image", &[BACKUP_KEYS])?;
        let backup = fields.need("backup")?;
        return Ok(Image::Backup(Box::new(BackupImage {
            repository: fields.need("repository")?.parse()?,
            backup: parse_backup_id(backup.text()?).map_err(|invalid| backup.problem(invalid))?,
            volume: fields.need("volume")?.parse()?,
        })));
    }
    if has(&["volume", "snapshot"]) {
        let fields = Fields::of(node, "image", &[VOLUME_KEYS])?;
        let (volume, snapshot) = (fields.need("volume")?.parse()?, fields.read("snapshot", Node::parse)?);
        return Ok(Image::Volume(Box::new(VolumeImage { volume, snapshot })));
    }
    download::read(node).map(|download| Image::Url(Box::new(download)))
}
