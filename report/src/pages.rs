//! Searching a list that may be too long to hold.

use std::fmt::Debug;

use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use crate::bounded::bounded;
use crate::error::ApiError;

const PAGE: u32 = 500;
const PAGE_LIMIT: usize = 400;

/// The first thing that `pick` makes something of.
pub async fn find<K: Clone + Debug + DeserializeOwned, T>(
    api: &Api<K>,
    selection: ListParams,
    mut pick: impl FnMut(K) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    let mut page = selection.limit(PAGE);
    for _ in 0..PAGE_LIMIT {
        let listed = bounded(api.list(&page)).await?;
        if let Some(found) = listed.items.into_iter().find_map(&mut pick) {
            return Ok(Some(found));
        }
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            break;
        }
    }
    Ok(None)
}

#[tokio::test]
async fn a_search_reaches_the_last_object_within_its_limit_and_no_further() {
    use k8s_openapi::api::core::v1::Node;
    use kube::{Client, ResourceExt};

    // A list with no end. Of each page it sends the last object, named by its place in the list.
    let server = tower::service_fn(async |request: http::Request<kube::client::Body>| {
        let number = |key| {
            let mut pairs = request.uri().query()?.split('&');
            pairs
                .find_map(|pair| pair.strip_prefix(key))?
                .parse::<u32>()
                .ok()
        };
        let last = (number("continue=").unwrap_or(0) + number("limit=").unwrap()).to_string();
        let page = serde_json::json!({"metadata": {"continue": last}, "items": [{"metadata": {"name": last}}]});
        http::Response::builder().body(page.to_string())
    });
    let nodes = Api::<Node>::all(Client::new(server, "default"));
    for (name, is_found) in [("200000", true), ("2000000", false)] {
        let pick = |node: Node| (node.name_any() == name).then_some(());
        let found = find(&nodes, ListParams::default(), pick).await.unwrap();
        assert_eq!(found.is_some(), is_found);
    }
}
