//! The routes of the backups of VMs, and of jobs.

use std::time::Duration;

use hostler_api::wire::{
    BackupQuery, BackupRestore, BackupView, InRepository, JobView, NewBackups, Outcome, RestoreBegun,
    Verification,
};
use hostler_model::value::Id;
use reqwest::Method;

use super::{Client, ClientError};

/// These calls wait while a node reads the repositories.
const READ_TIMEOUT: Duration = Duration::from_secs(30 * 60);

impl Client {
    pub async fn backups(&self, query: &BackupQuery) -> Result<Vec<BackupView>, ClientError> {
        self.call(Method::GET, &["backups"], |http| http.query(query).timeout(READ_TIMEOUT)).await
    }

    pub async fn create_backups(&self, order: &NewBackups) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["backups"], |http| http.json(order)).await
    }

    pub async fn delete_backup(&self, id: &str, place: &InRepository) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["backups", id], |http| http.query(place).timeout(READ_TIMEOUT)).await
    }

    pub async fn restore_backup(&self, order: &BackupRestore) -> Result<RestoreBegun, ClientError> {
        self.call(Method::POST, &["backup-restores"], |http| http.json(order).timeout(READ_TIMEOUT)).await
    }

    pub async fn verify_backups(&self, order: &Verification) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["verifications"], |http| http.json(order).timeout(READ_TIMEOUT)).await
    }

    pub async fn prune(&self, place: &InRepository) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["prunes"], |http| http.json(place)).await
    }

    pub async fn jobs(&self) -> Result<Vec<JobView>, ClientError> {
        self.call(Method::GET, &["jobs"], |http| http).await
    }

    pub async fn cancel_job(&self, id: Id) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["jobs", &id.to_string()], |http| http).await
    }
}
