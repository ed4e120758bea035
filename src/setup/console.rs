//! The part of `init` that starts the web console for a team, and lets its first admin in.

use anyhow::Result;
use hostler_api::tls::Fingerprint;
use hostler_api::wire::{Means, NewInvitation, Role};
use hostler_client::Client;
use hostler_scheduler::WebConfig;

use super::Service;
use crate::commands::web::console_config;
use crate::terminal::output::note;

const FIRST_ADMIN: &str = "root";
const LINK_SECONDS: u64 = 24 * 60 * 60;

/// It makes a link only while nobody has signed in, so that running `init` again reopens no door.
pub async fn start(admin: &Client, settings: &WebConfig, must_restart: bool) -> Result<()> {
    Service::Web.run(must_restart)?;
    if settings.certificate.is_none() {
        let fingerprint = Fingerprint::of_certificate(&console_config()?.certificate)?;
        note(format_args!(
            "Browsers warn of the web console's certificate at first. Its SHA-256 is {fingerprint}."
        ));
    }
    note(format_args!("The web console is at {}", admin.sign_in_methods().await?.console_url));
    let users = admin.users().await?;
    let is_in_use = users
        .iter()
        .flat_map(|user| &user.signs_in_with)
        .any(|own| matches!(own, Means::Password | Means::Provider));
    if is_in_use || users.iter().any(|user| user.name.as_str() == FIRST_ADMIN && user.role != Role::Admin) {
        note("`hostler user invite NAME --role ROLE` lets a person in.");
        return Ok(());
    }
    let order = NewInvitation {
        user: FIRST_ADMIN.parse()?,
        role: Some(Role::Admin),
        project: None,
        ttl_seconds: Some(LINK_SECONDS),
    };
    let link = admin.invite(&order).await?.link;
    note(format_args!(
        "Open this link within a day, to set the password of its admin \"{FIRST_ADMIN}\":\n  {}",
        link.expose()
    ));
    Ok(())
}
