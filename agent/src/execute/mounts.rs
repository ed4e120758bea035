//! The task that unmounts the shares that have left this node. A share with an open file stays until that is closed.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use hostler_drivers::volume;
use tokio::sync::watch;

use crate::threads::blocking;

const RECHECK: Duration = Duration::from_secs(15);

/// Ends when the reconciler does.
pub async fn sweep(mut wanted: watch::Receiver<Option<BTreeSet<PathBuf>>>) {
    loop {
        for point in volume::mount_points() {
            if wanted.borrow().as_ref().is_some_and(|wanted| !wanted.contains(&point)) {
                let shown = point.display().to_string();
                match blocking(move || volume::unmount(&point)).await {
                    Ok(()) => tracing::info!("done: unmount {shown}"),
                    Err(fault) => tracing::debug!("{fault}"),
                }
            }
        }
        if let Ok(Err(_)) = tokio::time::timeout(RECHECK, wanted.changed()).await {
            return;
        }
    }
}
