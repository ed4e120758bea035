//! The messages of `/v1`.

mod backups;
mod calls;
mod control_plane;
mod error;
mod events;
mod firewalls;
mod moves;
mod node;
mod operator;
mod restore;
mod sessions;
mod trash;
mod usage;
mod users;
mod view;
mod vm;
mod watch;

pub use backups::{
    BackupQuery, BackupRestore, BackupView, InRepository, JobPhase, JobProgress, JobResult, JobStatus,
    JobView, Manifest, ManifestDisk, NewBackups, RestoreBegun, Verification, VmBackups,
};
pub use calls::{Call, CallAnswer, ExportOptions, LogOptions, STREAM_PROTOCOL, StreamKind, TunnelOptions};
pub use control_plane::{
    ChosenNodes, ControlPlaneView, MemberOrder, MemberReply, MemberReport, SchedulerState, SchedulerView,
    SettingsEdit,
};
pub use error::{ApiError, Erasure, ErrorCode};
pub use events::{EventOptions, EventView};
pub use firewalls::{CheckedPath, Dropped, FirewallAnswer, FirewallQuestion, FirewallVerdict};
pub use moves::{
    Cancellation, DrainRequest, DrainView, Failover, LossOptions, Migration, PlannedMove, RebalanceRequest,
    Transit, VolumeMove,
};
pub use node::{
    AssignmentQuery, GuestStatus, Heartbeat, HeartbeatReply, Holdings, HostClaim, JoinReply, JoinRequest,
    Lag, MoveStatus, Renewal, Report, State, Status, TaskEnd,
};
pub use operator::{
    Action, ApplyOptions, Change, Deletion, FieldChange, IssuedToken, ListOptions, NewToken, NodeEdit,
    Outcome, PageOptions, Plan, PlanOptions, PlannedEdit, PlannedVm, Progress, ProgressQuery, RemovalOptions,
    TaintRemoval, Target, TokenView,
};
pub use restore::{Difference, RestoreView};
pub use sessions::{IssuedInvitation, IssuedSession, NewInvitation, ProviderRedirect, SignIn, SignInMethods};
pub use trash::{TrashView, Undeletion};
pub use usage::{HostUsage, Rates, StorageUsage, Usage, UsageSample, UsageView, VmUsage};
pub use users::{
    ApiTokenView, CallerView, IssuedApiToken, IssuedUser, Means, NewApiToken, NewUser, Role, Scope, UserView,
};
pub use view::{Collection, Detail, GivenHardware, Phase, View};
pub use vm::{
    AdoptionBegun, Exec, ExecResult, NewAdoption, NewClone, NewSnapshot, PowerChange, RevertOptions,
    SnapshotView, Switch,
};
pub use watch::{WatchEvent, WatchOptions};
