//! What each command does to the records. A command that returns an error may have written some of them, and its
//! caller undoes that.

mod addresses;
mod adopt;
mod apply;
mod clone;
mod consent;
mod copies;
mod delete;
mod diff;
mod edit;
mod firewalls;
mod hardware;
mod join;
mod leave;
mod marks;
mod observe;
mod plan;
mod power;
mod projects;
mod sessions;
mod snapshots;
mod trash;
mod users;

pub use adopt::{adopt, adoption_request, check_not_being_adopted, find_adoption, rejoin_adoption};
pub use apply::{apply, apply_in_part};
pub use clone::clone;
pub use consent::PendingErasure;
pub use copies::tend_copies;
pub use delete::{delete, expire_trash};
pub use edit::edit;
pub use hardware::{cpu_warning, upgrade};
pub use join::{Credential, create_token, join, recognize_token, revoke_token, set_host};
pub use leave::{node_to_serve, remove_node, take_from_silent_nodes};
pub use marks::{edit_nodes, label_stored_nodes};
pub use observe::{mark_silent, observe};
pub use plan::{OfflineError, plan, plan_edit, plan_loss, plan_offline};
pub use power::power;
pub use projects::check_quota;
pub use sessions::{
    Proof, admit, invite, recognize_invitation, recognize_session, shut_out, sign_in, sign_out,
    wrong_password,
};
pub use snapshots::{delete_snapshot, holders_of, revert, snapshots_of, take_snapshot};
pub use trash::{due_in_trash, put_in_trash, undelete};
pub use users::{
    confirm_user, create_api_token, create_user, recognize_api_token, revoke_api_token, revoke_user,
};
