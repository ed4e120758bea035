//! The messages of `/v1`.

mod error;
mod moves;
mod node;
mod operator;
mod view;

pub use error::{ApiError, Erasure, ErrorCode};
pub use moves::{
    Cancellation, DrainRequest, DrainView, Failover, LossOptions, Migration, PlannedMove, Transit,
};
pub use node::{
    AssignmentQuery, Heartbeat, HeartbeatReply, JoinReply, JoinRequest, MoveStatus, Renewal, Report, State,
    Status,
};
pub use operator::{
    Action, ApplyOptions, Change, Deletion, IssuedToken, ListOptions, NewToken, NodeEdit, Outcome, Plan,
    PlanOptions, PlannedVm, Progress, ProgressQuery, RemovalOptions, TaintRemoval, Target, TokenView,
};
pub use view::{Collection, Detail, Phase, View};
