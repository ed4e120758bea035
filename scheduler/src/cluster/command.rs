//! Every way in which the cluster can change.

use std::collections::BTreeMap;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{
    ApplyOptions, Cancellation, Deletion, DrainRequest, Holdings, JoinRequest, MemberReport, Migration,
    NewAdoption, NewApiToken, NewClone, NewInvitation, NewSnapshot, NewToken, NodeEdit, PowerChange, Report,
    Target, Undeletion, VolumeMove,
};
use hostler_model::adoption::Survey;
use hostler_model::kinds::Kind;
use hostler_model::request::Request;
use hostler_model::value::{Id, Name, Reference};
use serde_json::{Map, Value};

use crate::commands::{Credential, Proof};
use crate::config::Config;
use crate::control_plane::Progress;
use crate::jobs::JobCommand;
use crate::moves::Rebalancing;
use crate::records::User;

pub enum Command<'a> {
    Configure(&'a Config),
    /// `config` is what the leader runs with.
    Promote {
        nodes: &'a [Reference],
        config: &'a Config,
    },
    Demote(&'a [Reference]),
    MemberReport {
        node: Id,
        report: &'a MemberReport,
    },
    MemberProgress(&'a Progress),
    CreateToken {
        credential: &'a Credential,
        options: &'a NewToken,
    },
    RevokeToken {
        id: &'a str,
    },
    Join {
        credential: &'a Credential,
        request: &'a JoinRequest,
        key: Fingerprint,
    },
    /// The requests of one file, in order.
    Apply {
        requests: &'a [Request],
        options: &'a ApplyOptions,
    },
    /// `patch` is a JSON merge patch of the resource's labels and spec.
    Edit {
        kind: Kind,
        name: &'a Reference,
        patch: &'a Map<String, Value>,
    },
    Delete(&'a Deletion),
    Undelete(&'a Undeletion),
    /// Begins to erase what has had its time in the trash.
    ExpireTrash,
    Jobs(JobCommand<'a>),
    EditNodes(&'a NodeEdit),
    Report {
        node: Id,
        report: &'a Report,
    },
    RemoveNode {
        name: &'a Reference,
        force: bool,
    },
    Silent {
        node: Id,
    },
    CreateUser(&'a User),
    RevokeUser(&'a Name),
    ConfirmUser(&'a Name),
    CreateApiToken {
        credential: &'a Credential,
        options: &'a NewApiToken,
    },
    RevokeApiToken {
        id: &'a str,
    },
    Invite {
        credential: &'a Credential,
        order: &'a NewInvitation,
    },
    SignIn {
        proof: &'a Proof,
        session: &'a Credential,
    },
    SignOut {
        session: &'a Credential,
    },
    /// Removes the OpenID provider's user of this identity, if there is one.
    ShutOut(Fingerprint),
    /// Records the one host that may speak for a node.
    SetHost {
        node: Id,
        host: Id,
    },
    Power {
        vm: &'a Reference,
        change: PowerChange,
    },
    Upgrade(&'a Reference),
    TakeSnapshot {
        vm: &'a Reference,
        options: &'a NewSnapshot,
    },
    Revert {
        vm: &'a Reference,
        snapshot: &'a Name,
        consent: Option<&'a str>,
    },
    DeleteSnapshot {
        vm: &'a Reference,
        snapshot: &'a Name,
    },
    Clone {
        vm: &'a Reference,
        order: &'a NewClone,
    },
    /// Without a survey, it is about an adoption that is under way.
    Adopt {
        order: &'a NewAdoption,
        survey: Option<&'a Survey>,
    },
    MoveVolume {
        volume: &'a Reference,
        order: &'a VolumeMove,
    },
    Migrate(&'a Migration),
    Cancel(&'a Cancellation),
    Drain(&'a DrainRequest),
    Rebalance(&'a Rebalancing<'a>),
    /// These VMs have tolerated their node's taints for as long as they would.
    Evict {
        node: Id,
        vms: &'a [Id],
        /// The VMs among them that an operator's taint evicts.
        tainted: &'a [Id],
        /// How many may begin to fail over.
        failovers: usize,
    },
    /// These have yet to follow a drain, or what `same_host` binds them to.
    Retry {
        node: Id,
        subjects: &'a [Id],
    },
    DrainTimedOut {
        node: Id,
    },
    /// A failover's destination has itself been silent for as long as the VM tolerates.
    Concede {
        failover: Id,
    },
    /// Records a node that has joined since the backup, and those that it says it has given something to.
    Readmit {
        node: Id,
        key: Fingerprint,
        holdings: &'a Holdings,
    },
    /// Takes what these nodes hold into the restored records.
    Settle(&'a BTreeMap<Id, Holdings>),
}

impl Command<'_> {
    /// Whether it is carried out only to see its outcome, and then undone.
    pub(super) fn is_dry_run(&self) -> bool {
        matches!(
            self,
            Self::Migrate(Migration { dry_run: true, .. })
                | Self::Drain(DrainRequest { dry_run: true, .. })
                | Self::Rebalance(Rebalancing { dry_run: true, .. })
                | Self::Adopt { order: NewAdoption { dry_run: true, .. }, .. }
        )
    }

    /// Whether it applies a request, and so tries the waiting ones on its way.
    pub(super) fn applies(&self) -> bool {
        matches!(
            self,
            Self::Apply { .. }
                | Self::Edit { .. }
                | Self::Clone { .. }
                | Self::Adopt { .. }
                | Self::Jobs(JobCommand::Restore { .. })
        )
    }

    /// Whether it is a user's command that changes resources.
    pub(super) fn edits_resources(&self) -> bool {
        matches!(
            self,
            Self::Apply { .. }
                | Self::Edit { .. }
                | Self::Delete(_)
                | Self::Undelete(_)
                | Self::Jobs(JobCommand::Restore { .. })
                | Self::Power { .. }
                | Self::Upgrade(_)
                | Self::Clone { .. }
                | Self::MoveVolume { .. }
                | Self::Adopt { .. }
                | Self::TakeSnapshot { .. }
                | Self::Revert { .. }
                | Self::DeleteSnapshot { .. }
                | Self::Migrate(_)
                | Self::Drain(_)
                | Self::Rebalance(_)
        )
    }

    /// Whether it would look up a node, a share, a repository or a project in order to change it.
    pub(super) fn is_aimed_at_cluster(&self) -> bool {
        let is_of_cluster = |target: &Target| match target {
            Target::Resource { kind, .. } => kind.is_of_cluster(),
            Target::Listed { resources, nodes, .. } => {
                !nodes.is_empty() || resources.iter().any(|(kind, _)| kind.is_of_cluster())
            }
            Target::Request { .. } | Target::Trash { .. } => false,
        };
        match self {
            Self::Apply { requests, .. } => requests.iter().any(Request::states_part_of_cluster),
            Self::Edit { kind, .. } => kind.is_of_cluster(),
            Self::Delete(deletion) => deletion.targets.iter().any(is_of_cluster),
            _ => false,
        }
    }

    /// Whether it needs no knowledge of what the nodes hold.
    pub(super) fn suits_a_restore(&self) -> bool {
        matches!(
            self,
            Self::Configure(_)
                | Self::CreateUser(_)
                | Self::RevokeUser(_)
                | Self::ConfirmUser(_)
                | Self::CreateApiToken { .. }
                | Self::RevokeApiToken { .. }
                | Self::Invite { .. }
                | Self::SignIn { .. }
                | Self::SignOut { .. }
                | Self::ShutOut(_)
                | Self::Silent { .. }
                | Self::Readmit { .. }
                | Self::Settle(_)
        )
    }
}
