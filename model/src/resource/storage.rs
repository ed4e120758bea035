//! Volumes, the images they start from, and the shares that can hold them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::value::{ByteSize, Labels};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    /// A file on one node.
    File,
    /// A file on a share.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume<R> {
    pub backing: Backing,
    pub size: ByteSize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Refuses deletion.
    pub protect: bool,
    /// A request may leave it out while there is one share. A stored shared volume always has it.
    pub share: Option<R>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Image {
    /// A file name in one of the node's image folders.
    Named(String),
    Url(Download),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Download {
    /// Empty for an image that is uploaded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
    #[serde(flatten)]
    pub checksum: Checksum,
}

impl Download {
    pub fn is_upload(&self) -> bool {
        self.url.is_empty()
    }

    /// Without its query, which may be a signature that lets anyone fetch it.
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

impl Image {
    /// Whether both give the same disk. A checksum does, from wherever it is fetched.
    pub fn is_same(a: Option<&Self>, b: Option<&Self>) -> bool {
        match (a, b) {
            (Some(Self::Url(a)), Some(Self::Url(b))) => a.checksum == b.checksum,
            _ => a == b,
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
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub source: ShareSource,
    /// Only nodes with these labels use the share.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShareSource {
    /// A folder that every node has already mounted.
    Path(String),
    /// An export that agents mount.
    Nfs { server: String, export: String, options: Vec<String> },
}

impl fmt::Display for ShareSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Nfs { server, export, .. } => write!(f, "nfs://{server}{export}"),
        }
    }
}

impl ShareSource {
    /// The host and the port of an NFS server that Hostler mounts itself. An IPv6 address has no brackets.
    pub fn server(&self) -> Option<(&str, u16)> {
        let Self::Nfs { server, .. } = self else { return None };
        let (host, port) = super::nfs::host_and_port(server)?;
        Some((host.trim_matches(['[', ']']), port.unwrap_or(crate::perimeter::NFS_PORT)))
    }
}
