//! The routes that promote and demote nodes, and the one by which a member's agent gets its orders.

use axum::body::Body;
use axum::{Extension, Json};
use hostler_api::wire::{
    ApiError, ChosenNodes, ControlPlaneView, ErrorCode, MemberReply, MemberReport, Outcome,
};

use super::access::Peer;
use super::{Reply, State, Who, as_one, read_json};
use crate::cluster::Command;
use crate::control_plane::member_order;
use crate::records::EventEntry;

pub(super) async fn promote(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let (ChosenNodes { nodes }, config) = (read_json(body).await?, service.config.clone());
    let job = service.state_thread.run(move |core| {
        who.act(core, Command::Promote { nodes: &nodes, config: &config }, as_one("promote", ""))
    });
    Ok(Json(job.await?))
}

pub(super) async fn demote(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let ChosenNodes { nodes } = read_json(body).await?;
    Ok(Json(
        service
            .state_thread
            .run(move |core| who.act(core, Command::Demote(&nodes), as_one("demote", "")))
            .await?,
    ))
}

pub(super) async fn show(service: State, who: Who) -> Reply<ControlPlaneView> {
    let servers = service.addresses().iter().map(ToString::to_string).collect();
    Ok(Json(service.view(&who, |viewer| Ok(viewer.control_plane(servers))).await?))
}

pub(super) async fn membership(
    service: State,
    Extension(peer): Extension<Peer>,
    body: Body,
) -> Reply<MemberReply> {
    let report: MemberReport = read_json(body).await?;
    let job = service.state_thread.run(move |core| {
        let node = peer.node(&core.cluster)?.id;
        if let Some(before) = core.cluster.control_plane().cloned() {
            // Nobody has named the first member. It was found by its address, which a node reports itself.
            let is_here =
                peer.address.is_loopback() || core.cluster.settings().sole_scheduler.contains(&peer.address);
            if !before.is_in_etcd && before.leader == node && !is_here {
                return Err(ApiError::new(
                    ErrorCode::Forbidden,
                    "this node has the scheduler's address, and is not on its host",
                ));
            }
            core.execute(Command::MemberReport { node, report: &report })?;
            if core.cluster.control_plane().is_some_and(|plane| plane.settings != before.settings) {
                let object = format!("node/{}", core.cluster.node_name(node));
                core.note(
                    &object.clone(),
                    vec![EventEntry::new(
                        "settings-changed",
                        [object],
                        "every scheduler restarts with its scheduler.toml",
                    )],
                );
            }
        }
        let is_changing = core.cluster.control_plane().is_some_and(|plane| !plane.is_settled());
        Ok(MemberReply { order: member_order(&core.cluster, node), is_changing })
    });
    Ok(Json(job.await?))
}
