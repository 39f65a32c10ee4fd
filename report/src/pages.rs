//! Reading a list that may be too long for one answer.

use std::fmt::Debug;
use std::time::Duration;

use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use crate::bounded::{CALL_LIMIT, bounded_by};
use crate::error::ApiError;

const PAGE: u32 = 500;
const SEARCHED_PAGES: usize = 400;

pub struct Pages<K> {
    api: Api<K>,
    /// `None` after the last page.
    next: Option<ListParams>,
    call_limit: Duration,
}

impl<K: Clone + Debug + DeserializeOwned> Pages<K> {
    /// A page has 500 objects, unless `selection` has a limit of its own.
    pub fn new(api: Api<K>, mut selection: ListParams) -> Self {
        selection.limit.get_or_insert(PAGE);
        Self {
            api,
            next: Some(selection),
            call_limit: CALL_LIMIT,
        }
    }

    pub fn each_within(self, call_limit: Duration) -> Self {
        Self { call_limit, ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<K>>, ApiError> {
        let Some(page) = &self.next else {
            return Ok(None);
        };
        let listed = bounded_by(self.call_limit, self.api.list(page)).await?;
        let token = listed.metadata.continue_.filter(|token| !token.is_empty());
        self.next = token.map(|token| page.clone().continue_token(&token));
        Ok(Some(listed.items))
    }
}

/// The first thing that `pick` makes something of.
pub async fn find<K: Clone + Debug + DeserializeOwned, T>(
    api: &Api<K>,
    selection: ListParams,
    mut pick: impl FnMut(K) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    let mut pages = Pages::new(api.clone(), selection);
    for _ in 0..SEARCHED_PAGES {
        let Some(page) = pages.next().await? else {
            break;
        };
        if let Some(found) = page.into_iter().find_map(&mut pick) {
            return Ok(Some(found));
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
