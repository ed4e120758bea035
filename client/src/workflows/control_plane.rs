//! Follows a promotion or a demotion. The leader does the work, and goes on when its caller has gone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hostler_api::wire::{ControlPlaneView, SchedulerState};

use crate::mask::one_line;
use crate::{Client, Frontend};

const POLL: Duration = Duration::from_millis(250);

/// Says what each node waits for whenever that changes.
pub async fn until_settled(
    client: &Client,
    timeout: Duration,
    frontend: &dyn Frontend,
) -> Result<ControlPlaneView> {
    let deadline = Instant::now() + timeout;
    let mut said = HashMap::new();
    loop {
        let causes = match client.control_plane().await {
            Ok(view) if view.settled => return Ok(view),
            Ok(view) => {
                let changing = view
                    .schedulers
                    .into_iter()
                    .filter(|own| matches!(own.state, SchedulerState::Joining | SchedulerState::Leaving));
                changing.map(|own| (format!("node/{}", own.node), one_line(&own.message))).collect()
            }
            Err(error) if error.is_passing() => vec![("the control plane".to_owned(), error.to_string())],
            Err(error) => return Err(error.into()),
        };
        if Instant::now() >= deadline {
            let lines: String =
                causes.iter().map(|(subject, cause)| format!("\n  {subject}: {cause}")).collect();
            bail!("timed out; the change goes on, and `hostler get nodes` shows how far it is{lines}");
        }
        for (subject, cause) in causes {
            if said.get(&subject) != Some(&cause) {
                frontend.say(&format!("{subject}: {cause}"));
                said.insert(subject, cause);
            }
        }
        tokio::time::sleep(POLL).await;
    }
}
