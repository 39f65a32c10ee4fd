//! What criscope tells Kubernetes, conditions and events, and a client on the node's own credentials to do it with.

mod api;
mod bounded;
pub mod conditions;
mod error;
pub mod events;
mod lease;
pub mod nodes;
pub mod owners;
mod pages;
pub mod services;
mod yaml;

pub use api::{KUBECONFIG_VARIABLE, NodeApi, Session, has_kubelet, kubelet_flag};
pub use bounded::{bounded, bounded_by};
pub use conditions::{
    Condition, ConditionType, Heartbeat, remove_condition, update_condition, write_condition,
};
pub use error::ApiError;
pub use events::{About, Event, post_event};
pub use lease::NamedLease;
pub use pages::Pages;
pub use yaml::{YamlError, read_yaml};
pub use {k8s_openapi, kube};
