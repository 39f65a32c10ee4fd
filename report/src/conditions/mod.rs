//! Node conditions. `True` means a problem, and none is ever `Unknown`, which some remediators act on.

mod condition;
mod heartbeat;

pub use condition::{Condition, ConditionType};
pub use heartbeat::Heartbeat;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::events::{About, Event, cut, post_event};

/// In the message of `SandboxesBroken`, from a shim whose count no pod's author can raise. Older shims count every pod.
pub const TRUSTED_PODS: &str = "pods that cannot rewire themselves";

/// The node itself says what the last status was, so a restart makes no false transition.
///
/// `Ok` means that the condition is written. If its Event fails, that is only logged.
pub async fn write_condition(
    client: &Client,
    node: &str,
    condition: &Condition,
) -> Result<(), ApiError> {
    write_condition_or_tell(client, node, condition, || ()).await
}

/// The same, and it calls `event_failed` if the condition is written and its Event is not.
pub async fn write_condition_or_tell(
    client: &Client,
    node: &str,
    condition: &Condition,
    event_failed: impl FnOnce(),
) -> Result<(), ApiError> {
    let before = read(client, node, condition.kind).await?;
    replace(client, node, condition, before, event_failed).await
}

/// As [`write_condition`], for a caller that knows what the node has now.
pub async fn update_condition(
    client: &Client,
    node: &str,
    condition: &Condition,
    before: Option<NodeCondition>,
) -> Result<(), ApiError> {
    replace(client, node, condition, before, || ()).await
}

async fn replace(
    client: &Client,
    node: &str,
    condition: &Condition,
    before: Option<NodeCondition>,
    event_failed: impl FnOnce(),
) -> Result<(), ApiError> {
    let Condition {
        kind,
        problem,
        reason,
        message,
    } = condition;
    let status = if *problem { "True" } else { "False" };
    let changed = before
        .as_ref()
        .map_or(*problem, |before| before.status != status);
    let since = before
        .filter(|_| !changed)
        .and_then(|before| before.last_transition_time);
    let now = Time(Timestamp::now());
    let entry = json!({
        "type": kind.name(),
        "status": status,
        "reason": reason,
        "message": cut(message),
        "lastHeartbeatTime": now,
        "lastTransitionTime": since.as_ref().unwrap_or(&now),
    });
    patch(client, node, entry).await?;
    if changed {
        let message = format!("{} is now {status}: {message}", kind.name());
        let event = Event {
            about: About::Node,
            warning: *problem,
            reason: reason.clone(),
            message,
        };
        if let Err(error) = post_event(client, node, event).await {
            tracing::warn!("wrote {}, but not its event: {error}", kind.name());
            event_failed();
        }
    }
    Ok(())
}

/// Writes nothing if the condition, or the node, is not there.
pub async fn remove_condition(
    client: &Client,
    node: &str,
    kind: ConditionType,
) -> Result<(), ApiError> {
    match read(client, node, kind).await {
        Ok(Some(_)) => {
            patch(
                client,
                node,
                json!({"type": kind.name(), "$patch": "delete"}),
            )
            .await
        }
        Err(error) if error.code() != Some(404) => Err(error),
        Ok(None) | Err(_) => Ok(()),
    }
}

/// Reads the whole node, because kubelet may patch `nodes/status` but not get it.
async fn read(
    client: &Client,
    node: &str,
    kind: ConditionType,
) -> Result<Option<NodeCondition>, ApiError> {
    let conditions = Api::<Node>::all(client.clone())
        .get(node)
        .await?
        .status
        .and_then(|status| status.conditions);
    Ok(conditions
        .into_iter()
        .flatten()
        .find(|condition| condition.type_ == kind.name()))
}

/// A strategic patch merges conditions by type, and so leaves kubelet's own alone.
async fn patch(client: &Client, node: &str, entry: Value) -> Result<(), ApiError> {
    let patch = Patch::Strategic(json!({"status": {"conditions": [entry]}}));
    Api::<Node>::all(client.clone())
        .patch_status(node, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}
