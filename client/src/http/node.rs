//! The routes of nodes.

use std::time::Duration;

use hostler_model::assigned::Assignment;
use hostler_model::value::Id;
use reqwest::{Method, StatusCode};

use super::{CONNECT_TIMEOUT, Client, ClientError, Stream};
use hostler_api::wire::{
    AssignmentQuery, Call, CallAnswer, Heartbeat, HeartbeatReply, Holdings, JoinReply, MemberReply,
    MemberReport, Renewal, View,
};

/// How long past its wait a long poll may take before the connection counts as dead.
const POLL_GRACE: Duration = Duration::from_secs(5);

pub enum Polled {
    Assigned(Box<Assignment>),
    Called(Vec<Call>),
    Nothing,
}

impl Client {
    /// Waits up to `wait` for an assignment whose revision is above `after`, or for calls after `heard`.
    pub async fn poll(
        &self,
        node: Id,
        after: u64,
        heard: u64,
        wait: Duration,
    ) -> Result<Polled, ClientError> {
        let query = AssignmentQuery {
            after,
            heard,
            wait_ms: wait.as_millis().try_into().unwrap_or(u64::MAX),
            host: self.host.map(|claim| claim.id),
            is_copy: self.host.is_some_and(|claim| claim.is_copy),
        };
        let path = ["nodes", &node.to_string(), "assignment"];
        let (endpoint, response) =
            self.send(Method::GET, &path, |http| http.query(&query).timeout(wait + POLL_GRACE)).await?;
        let polled = match response.status() {
            StatusCode::NO_CONTENT => Ok(Polled::Nothing),
            StatusCode::ACCEPTED => response.json().await.map(Polled::Called),
            _ => response.json().await.map(Polled::Assigned),
        };
        polled.map_err(|error| endpoint.failure(&error))
    }

    /// What `get node` shows, for that node itself.
    pub async fn node_status(&self, node: Id) -> Result<View, ClientError> {
        self.call(Method::GET, &["nodes", &node.to_string(), "status"], |http| {
            http.timeout(CONNECT_TIMEOUT * 2)
        })
        .await
    }

    pub async fn renew(
        &self,
        node: Id,
        renewal: &Renewal,
        timeout: Duration,
    ) -> Result<JoinReply, ClientError> {
        self.call(Method::POST, &["nodes", &node.to_string(), "certificate"], |http| {
            http.json(renewal).timeout(timeout)
        })
        .await
    }

    pub async fn heartbeat(
        &self,
        node: Id,
        beat: &Heartbeat,
        timeout: Duration,
    ) -> Result<HeartbeatReply, ClientError> {
        let path = ["nodes", &node.to_string(), "heartbeat"];
        let reply: HeartbeatReply =
            self.call(Method::POST, &path, |http| http.json(beat).timeout(timeout)).await?;
        self.servers.learn(&reply.servers);
        Ok(reply)
    }

    pub async fn report_as_member(
        &self,
        node: Id,
        report: &MemberReport,
    ) -> Result<MemberReply, ClientError> {
        let path = ["nodes", &node.to_string(), "membership"];
        self.call(Method::POST, &path, |http| http.json(report).timeout(CONNECT_TIMEOUT * 2)).await
    }

    pub async fn tell_holdings(&self, node: Id, holdings: &Holdings) -> Result<(), ClientError> {
        self.call(Method::POST, &["nodes", &node.to_string(), "holdings"], |http| http.json(holdings)).await
    }

    /// The scheduler's own backup, encrypted, for a job that is to store it.
    pub async fn sealed_backup(&self, node: Id, job: Id) -> Result<Vec<u8>, ClientError> {
        let path = ["nodes", &node.to_string(), "jobs", &job.to_string(), "backup"];
        let (endpoint, response) =
            self.send(Method::GET, &path, |http| http.timeout(super::operator::BACKUP_TIMEOUT)).await?;
        response.bytes().await.map(Vec::from).map_err(|error| endpoint.failure(&error))
    }

    pub async fn answer(&self, node: Id, call: u64) -> Result<Stream, ClientError> {
        self.stream(&["nodes", &node.to_string(), "calls", &call.to_string()], &()).await
    }

    pub async fn decline(&self, node: Id, call: u64, why: String) -> Result<(), ClientError> {
        let answer = CallAnswer { refusal: Some(why) };
        self.send(Method::GET, &["nodes", &node.to_string(), "calls", &call.to_string()], |http| {
            http.query(&answer)
        })
        .await
        .map(drop)
    }
}
