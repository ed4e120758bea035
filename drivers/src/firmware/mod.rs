//! UEFI firmware: the builds that the host has, and what each guest's firmware and TPM remember.

mod state;
mod uefi;

pub(crate) use state::Home;
pub use state::{FirmwareState, Part, StateFile};
pub use uefi::{MICROSOFT_CERTIFICATES, Uefi};
