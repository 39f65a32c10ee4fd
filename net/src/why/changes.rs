//! A short record of what has changed in a node's network, so that a cause can quote it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::netlink::Subscription;
use crate::netlink::news::{News, Subject};

const LIMIT: usize = 512;
/// An older change is no likely cause.
const AGE_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Changes(Arc<Mutex<VecDeque<(Instant, News)>>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Past {
    pub seconds_ago: u64,
    pub subject: Subject,
    pub words: String,
}

impl Changes {
    /// Records those of this namespace, until the kernel fails. It needs no privilege.
    pub async fn keep(self) -> io::Result<()> {
        let mut subscription = Subscription::to_own_routing()?;
        loop {
            let record = |news| self.record(Instant::now(), news);
            subscription
                .next(|event| event.news().into_iter().for_each(record))
                .await?;
        }
    }

    fn record(&self, at: Instant, news: News) {
        let mut changes = self.0.lock();
        if changes.len() == LIMIT {
            changes.pop_front();
        }
        changes.push_back((at, news));
    }

    /// The oldest first.
    pub(super) fn recent(&self, now: Instant) -> Vec<Past> {
        let past = |(at, news): &(Instant, News)| {
            let age = now.saturating_duration_since(*at);
            (age <= AGE_LIMIT).then(|| Past {
                seconds_ago: age.as_secs(),
                subject: news.subject.clone(),
                words: news.words.clone(),
            })
        };
        self.0.lock().iter().filter_map(past).collect()
    }
}

#[test]
fn the_record_keeps_the_newest_changes_and_forgets_old_ones() {
    let (changes, start) = (Changes::default(), Instant::now());
    for second in 0..5120 {
        let news = News {
            subject: Subject::Rule,
            words: second.to_string(),
        };
        changes.record(start + Duration::from_secs(second), news);
    }
    let recent = changes.recent(start + Duration::from_secs(5120));
    assert_eq!(
        (recent.len(), &*recent[0].words, recent[0].seconds_ago),
        (LIMIT, "4608", 512)
    );
    assert_eq!(changes.recent(start + Duration::from_secs(5719)).len(), 1);
}
