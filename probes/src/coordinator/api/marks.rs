//! Writes the condition and the taint on nodes, and takes them off.

use criscope_report::k8s_openapi::api::core::v1::{self as core, Taint};
use criscope_report::kube::api::{ApiResource, ListParams, Patch, PatchParams};
use criscope_report::kube::{Api, Client, ResourceExt};
use criscope_report::{ApiError, Pages, bounded, remove_condition, update_condition};
use serde_json::json;

use crate::coordinator::events::Mark;
use crate::coordinator::inventory::nodes::ApiNode;
use crate::coordinator::names::{CONDITION, TAINT};

fn nodes(client: &Client) -> Api<ApiNode> {
    Api::all_with(client.clone(), &ApiResource::erase::<core::Node>(&()))
}

pub async fn write(client: &Client, node: &str, mark: Mark) -> Result<(), ApiError> {
    match mark {
        Mark::Condition { wanted, before } => {
            bounded(update_condition(
                client,
                node,
                &wanted,
                before.map(|it| *it),
            ))
            .await
        }
        Mark::NoCondition => bounded(remove_condition(client, node, CONDITION)).await,
        Mark::Taint => set_taint(client, node, true).await,
        Mark::NoTaint => set_taint(client, node, false).await,
    }
}

/// Taints are one list with no merge key, so the patch holds only if nobody else has changed the node.
async fn set_taint(client: &Client, name: &str, wanted: bool) -> Result<(), ApiError> {
    let node = bounded(nodes(client).get(name)).await?;
    let mut taints: Vec<_> = node
        .spec
        .taints
        .into_iter()
        .filter(|taint| taint.key != TAINT)
        .collect();
    taints.extend(wanted.then(|| Taint {
        key: TAINT.into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    }));
    let patch = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
    bounded(nodes(client).patch(name, &PatchParams::default(), &Patch::Merge(patch)))
        .await
        .map(drop)
}

/// Takes the condition and the taint off every node. Returns how many had either.
pub async fn remove_marks(client: &Client) -> Result<usize, ApiError> {
    let mut pages = Pages::new(nodes(client), ListParams::default().limit(250));
    let mut count = 0;
    while let Some(page) = pages.next().await? {
        for node in &page {
            let conditions = node.status.iter().flat_map(|status| &status.conditions);
            let marks = (
                conditions.into_iter().any(|c| c.type_ == CONDITION.name()),
                node.spec.taints.iter().any(|t| t.key == TAINT),
            );
            if marks.0 {
                bounded(remove_condition(client, &node.name_any(), CONDITION)).await?;
            }
            if marks.1 {
                set_taint(client, &node.name_any(), false).await?;
            }
            count += usize::from(marks.0 || marks.1);
        }
    }
    Ok(count)
}
