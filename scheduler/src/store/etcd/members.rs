//! Changes to the membership of the etcd that Hostler runs, and its upkeep. Each call can be repeated.

use std::net::IpAddr;
use std::time::Duration;

use etcd_client::{Client, Error, Member, MemberAddOptions, TlsOptions};
use hostler_api::membership::{ETCD_CLIENT_PORT, ETCD_PEER_PORT, etcd_url};
use hostler_model::value::Secret;

use super::CALL;
use super::link::{connect_options, describe, member_tls};
use crate::store::StoreError;

/// A smaller file is not worth the pause that a defragmentation costs its member.
const SMALL_FILE: i64 = 64 << 20;

pub struct MemberAdmin {
    tls: TlsOptions,
}

pub struct MemberStatus {
    pub has_leader: bool,
    /// Most of its file holds nothing.
    pub is_fragmented: bool,
}

async fn find(etcd: &mut Client, member: IpAddr) -> Result<Option<Member>, Error> {
    let url = etcd_url(member, ETCD_PEER_PORT);
    Ok(etcd.member_list().await?.members().iter().find(|listed| listed.peer_urls().contains(&url)).cloned())
}

impl MemberAdmin {
    pub fn new(ca_certificate: &str, ca_key: &Secret) -> Result<Self, StoreError> {
        Ok(Self { tls: member_tls(ca_certificate, ca_key)? })
    }

    /// Each call has a connection of its own, so that none waits on one to a host that has died.
    async fn call<T>(
        &self,
        at: IpAddr,
        timeout: Duration,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, String> {
        let url = etcd_url(at, ETCD_CLIENT_PORT);
        let options = connect_options().with_tls(self.tls.clone());
        let work = async { call(&mut Client::connect([&url], Some(options)).await?).await };
        let answer =
            tokio::time::timeout(timeout, work).await.map_err(|_| format!("etcd at {url}: no answer"))?;
        answer.map_err(|error| match describe(&url, &error).why {
            why if why.contains("unhealthy cluster") => {
                "etcd takes a change once its members have been connected for 5 s".to_owned()
            }
            why => why,
        })
    }

    pub async fn status(&self, member: IpAddr, timeout: Duration) -> Result<MemberStatus, String> {
        let status = self.call(member, timeout, async |etcd| etcd.status().await).await?;
        let is_fragmented =
            status.db_size() > SMALL_FILE && status.db_size() > 2 * status.raft_used_db_size();
        Ok(MemberStatus { has_leader: status.leader() != 0, is_fragmented })
    }

    pub async fn defragment(&self, member: IpAddr) -> Result<(), String> {
        self.call(member, CALL * 60, async |etcd| etcd.defragment().await.map(drop)).await
    }

    pub async fn add_learner(&self, at: IpAddr, member: IpAddr) -> Result<(), String> {
        let add = async |etcd: &mut Client| match find(etcd, member).await? {
            Some(_) => Ok(()),
            None => etcd
                .member_add(
                    [etcd_url(member, ETCD_PEER_PORT)],
                    Some(MemberAddOptions::new().with_is_learner()),
                )
                .await
                .map(drop),
        };
        self.call(at, CALL * 5, add).await
    }

    /// etcd refuses this until the learner has caught up.
    pub async fn give_vote(&self, at: IpAddr, member: IpAddr) -> Result<(), String> {
        let promote = async |etcd: &mut Client| match find(etcd, member).await? {
            Some(listed) if listed.is_learner() => etcd.member_promote(listed.id()).await.map(drop),
            Some(_) => Ok(()),
            None => Err(Error::InvalidArgs("it is not among the members".to_owned())),
        };
        self.call(at, CALL * 5, promote).await
    }

    pub async fn remove(&self, at: IpAddr, member: IpAddr) -> Result<(), String> {
        let remove = async |etcd: &mut Client| match find(etcd, member).await? {
            Some(listed) => etcd.member_remove(listed.id()).await.map(drop),
            None => Ok(()),
        };
        self.call(at, CALL * 5, remove).await
    }
}
