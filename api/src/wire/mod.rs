//! The messages of `/v1`.

mod error;
mod node;
mod operator;
mod view;

pub use error::{ApiError, Erasure, ErrorCode};
pub use node::{
    AssignmentQuery, Heartbeat, HeartbeatReply, JoinReply, JoinRequest, Renewal, Report, State, Status,
};
pub use operator::{
    Action, ApplyOptions, Change, Deletion, IssuedToken, ListOptions, NewToken, NodeEdit, Outcome, Plan,
    PlanOptions, PlannedVm, Progress, ProgressQuery, RemovalOptions, TaintRemoval, Target, TokenView,
};
pub use view::{Collection, Detail, Phase, View};
