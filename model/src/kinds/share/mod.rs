//! Shares: folders that many nodes see, and that hold volumes.

pub mod nfs;

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::Objection;
use crate::capability::Capabilities;
use crate::document::Node;
use crate::fields::Shape::{self, Either, List, Text};
use crate::fields::{Fields, Object, Result, Table, field, keys_of};
use crate::limits;
use crate::problem::{Problem, quote};
use crate::value::{Labels, plain};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub source: ShareSource,
    /// Only nodes with these labels use the share.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
}

pub(crate) const KEYS: Table = keys_of!(Share {
    source: [
        field("path", Text, "A folder that the nodes have already mounted."),
        field("url", Text, "`nfs://server/export`, for agents to mount."),
        field("options", Either(&[Text, List(&Text)]), "Mount options, with `url`."),
    ],
    node_selector: [field("nodeSelector", Shape::Labels, "Only nodes with these labels use the share.")],
});

impl Share {
    pub(crate) fn read(fields: &Fields<'_>) -> Result<Self> {
        let source = ShareSource::read(fields, "share")?;
        Ok(Self { source, node_selector: fields.read("nodeSelector", Node::labels)?.unwrap_or_default() })
    }

    pub(super) fn write(&self, object: Object) -> Object {
        let Self { source, node_selector } = self;
        source.write(object).with("nodeSelector", node_selector)
    }

    pub(super) fn check_edit(&self, new: &Self, title: &dyn Display) -> std::result::Result<(), Objection> {
        let Self { source, node_selector: _ } = self;
        if source.is_same_folder(&new.source) {
            return Ok(());
        }
        let key = if matches!(new.source, ShareSource::Path(_)) { "path" } else { "url" };
        Err((key, format!("{title} holds volumes at {source}; make a new share for the new place")))
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let Self { source: ShareSource::Path(_) | ShareSource::Nfs { .. }, node_selector: _ } = self;
        Capabilities::NONE
    }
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
    /// Reads `path`, or `url` and `options`. `kind` is what messages call the resource.
    pub(super) fn read(fields: &Fields<'_>, kind: &str) -> Result<Self> {
        match (fields.get("path"), fields.get("url"), fields.get("options")) {
            (Some(path), None, None) => Ok(Self::Path(absolute_path(path, path.text()?.trim())?)),
            (Some(_), None, Some(options)) => Err(options
                .problem(format!("a `path` {kind} is already mounted; remove `options`, or use `url`"))),
            (None, Some(url), _) => export(url, fields),
            _ => Err(Problem::at(fields.at, format!("a {kind} needs one source; give `path` or `url`"))),
        }
    }

    pub(super) fn write(&self, object: Object) -> Object {
        match self {
            Self::Path(path) => object.with("path", path),
            Self::Nfs { server: _, export: _, options } => {
                object.with("url", &self.to_string()).with("options", options)
            }
        }
    }

    /// Whether both lead to the same files, whatever their mount options.
    pub fn is_same_folder(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }

    /// The host and the port of an NFS server that Hostler mounts itself. An IPv6 address has no brackets.
    pub fn server(&self) -> Option<(&str, u16)> {
        let Self::Nfs { server, .. } = self else { return None };
        let (host, port) = nfs::host_and_port(server)?;
        Some((host.trim_matches(['[', ']']), port.unwrap_or(nfs::NFS_PORT)))
    }
}

/// Drops repeated and trailing slashes, so that one folder has one spelling.
fn absolute_path(node: &Node, path: &str) -> Result<String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let unprintable = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    if !path.starts_with('/') || parts.contains(&"..") || path.len() > 1024 || path.contains(unprintable) {
        return Err(node
            .problem(format!("{} is not a plain absolute path; write one such as `/srv/vms`", quote(path))));
    }
    Ok(format!("/{}", parts.join("/")))
}

fn export(node: &Node, fields: &Fields<'_>) -> Result<ShareSource> {
    let url = node.text()?.trim();
    let rest =
        url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("nfs")).map(|(_, rest)| rest);
    let (server, export) = rest.map_or(("", ""), |rest| rest.split_at(rest.find('/').unwrap_or(rest.len())));
    // `nfs://server:/export` is the URL as people who know `mount` type it.
    let server = server.strip_suffix(':').unwrap_or(server).to_ascii_lowercase();
    node.check_length("the server's name", &server, limits::WORD_BYTES)?;
    if nfs::host_and_port(&server).is_none() || export.is_empty() {
        return Err(node.problem("this is not an NFS URL; write one such as `nfs://server/export`"));
    }
    let mut options = Vec::new();
    for item in fields.list("options", 32)? {
        for option in plain(item.text()?).split(',').map(str::trim).filter(|option| !option.is_empty()) {
            let option = option.to_ascii_lowercase();
            item.check_length("this option", &option, limits::WORD_BYTES)?;
            nfs::check_option(&option).map_err(|invalid| item.problem(invalid))?;
            options.push(option);
        }
    }
    if options.len() > 32 {
        return Err(fields.need("options")?.problem("this is past the limit of 32 `options`; use fewer"));
    }
    Ok(ShareSource::Nfs { server, export: absolute_path(node, export)?, options })
}
