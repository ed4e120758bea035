//! Asks before data is erased.

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail};
use hostler_api::wire::{ApiError, Erasure};
use hostler_client::ClientError;
use hostler_client::error::bad_input;
use hostler_model::problem::list;

use super::output::note;

/// Sends a change. If it would erase data, asks, and sends it again with consent to just that data.
pub async fn with_consent<T>(
    yes: bool,
    send: impl AsyncFn(Option<String>) -> Result<T, ClientError>,
) -> Result<T> {
    let mut consent = yes.then(|| Erasure::ANY.to_owned());
    loop {
        match send(consent).await {
            Err(ClientError::Refused(ApiError { erasure: Some(erasure), .. })) => {
                ask(&erasure)?;
                consent = Some(erasure.consent);
            }
            Err(error @ ClientError::Unanswered { .. }) => {
                bail!("{error}; it may or may not have been accepted, and running this again is safe");
            }
            answer => return Ok(answer?),
        }
    }
}

fn ask(erasure: &Erasure) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        return Err(bad_input(format!(
            "this would erase {}, so nothing was changed; add --yes to agree",
            list(&erasure.volumes)
        )));
    }
    note(format_args!("This erases:\n  {}", erasure.volumes.join("\n  ")));
    write!(std::io::stderr(), "Erase? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("nothing was changed");
    }
    Ok(())
}
