//! The routes that change and show which nodes run schedulers.

use hostler_api::wire::{ChosenNodes, ControlPlaneView, Outcome};
use reqwest::Method;

use super::{Client, ClientError};

impl Client {
    pub async fn promote(&self, nodes: &ChosenNodes) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["promotions"], |http| http.json(nodes)).await
    }

    pub async fn demote(&self, nodes: &ChosenNodes) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["demotions"], |http| http.json(nodes)).await
    }

    pub async fn control_plane(&self) -> Result<ControlPlaneView, ClientError> {
        self.call(Method::GET, &["control-plane"], |http| http).await
    }
}
