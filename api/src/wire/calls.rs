//! Streams between a client and a node. The scheduler tells the node of a call, the node dials in, and the scheduler
//! joins the two connections.

use hostler_model::assigned::{Share, Volume};
use hostler_model::jobs::Job;
use hostler_model::kinds::{Checksum, Download};
use hostler_model::perimeter::Perimeter;
use hostler_model::value::{Creation, Id, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Exec;

/// The value of `Upgrade`, with which both ends ask for a stream.
pub const STREAM_PROTOCOL: &str = "hostler-stream";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The number rises within a run of the scheduler. Its upper half tells one run from another.
    pub number: u64,
    #[serde(rename = "wish")]
    pub stream: StreamKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StreamKind {
    /// The serial port's bytes, both ways.
    Console {
        vm: Id,
        creation: Creation,
    },
    Vnc {
        vm: Id,
        creation: Creation,
    },
    /// The node answers with the VM's samples of the last hour, in JSON.
    History {
        vm: Id,
        creation: Creation,
    },
    /// A TCP connection to a guest on a NAT network of the node.
    Tunnel {
        network: Id,
        to: std::net::SocketAddr,
    },
    /// The log's bytes, from the node.
    Logs {
        vm: Id,
        creation: Creation,
        options: LogOptions,
    },
    /// The volume's file, from the node, as a [parcel](crate::parcel).
    Export {
        volume: Box<Volume>,
        share: Option<Share>,
        /// The tag of the one snapshot to send, as a file of its own.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        snapshot: Option<u64>,
    },
    /// An image for the cache, as a parcel, which the node answers with its own verdict.
    Import {
        checksum: Checksum,
    },
    /// An ISO for the node's first image folder. It is sent and answered as an import is.
    UploadIso {
        file: String,
    },
    /// The node deletes the ISO from its image folders, and answers with a `Result` of nothing or a message, in JSON.
    DeleteIso {
        file: String,
    },
    /// A job that only reads. The node answers with how it has ended, in JSON, and closes the stream.
    Query {
        job: Box<Job>,
    },
    /// A command for the guest's agent. The node answers with a `Result` of an `ExecResult` or a message, in JSON.
    Exec {
        vm: Id,
        creation: Creation,
        exec: Box<Exec>,
    },
    /// The node reads the download's list of `checksums`, and answers with a `Result` of the checksum or a message, in JSON.
    Checksum {
        download: Box<Download>,
        perimeter: Box<Perimeter>,
    },
    /// The node looks at a libvirt domain, and answers with a `Result` of a `Survey` or a message, in JSON.
    Survey {
        domain: String,
    },
    #[serde(other)]
    Unknown,
}

/// The query of `GET /v1/vms/{name}/logs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogOptions {
    /// Goes on with what the guest writes.
    pub follow: bool,
    /// Begins with only the last so many lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tail: Option<u32>,
}

/// The query of `GET /v1/vms/{name}/tunnel`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TunnelOptions {
    /// The guest's TCP port. The default is 22.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<std::num::NonZeroU16>,
}

/// The query of `GET /v1/volumes/{name}/export`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExportOptions {
    /// Sends only the disk as it was at this snapshot. Its VM may run meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Name>,
}

/// The query of `GET /v1/nodes/{id}/calls/{number}`, by which a node answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallAnswer {
    /// Why there is no stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}
