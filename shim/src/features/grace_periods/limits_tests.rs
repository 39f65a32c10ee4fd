//! The queue of starts and the tables of images, at their limits and at ten times.

use tokio::sync::oneshot::error::TryRecvError;

use super::driver::Driver;
use super::images::Images;
use crate::features::setup::Context;

#[tokio::test]
async fn a_start_that_finds_the_queue_full_does_not_wait() {
    let dir = tempfile::tempdir().unwrap();
    let (_busy, handle) = Driver::new(Context::example(dir.path()));
    for number in 0..2560 {
        let waits = handle.starting("c".into()).try_recv() == Err(TryRecvError::Empty);
        assert_eq!(waits, number < 256);
    }
}

#[test]
fn images_past_the_limit_are_not_asked_for_until_one_is_answered() {
    let mut images = Images::default();
    assert_eq!(
        (0..640).filter(|id| images.ask(&id.to_string())).count(),
        64
    );
    images.answered("0", None);
    assert!(images.ask("64"));
}

#[test]
fn past_the_limit_every_image_is_forgotten() {
    for (count, known) in [(1024, 1024), (1025, 1), (10_240, 1024)] {
        let mut images = Images::default();
        (0..count).for_each(|id| images.answered(&id.to_string(), None));
        let is_known = |id: &usize| images.signal(&id.to_string()).is_some();
        assert_eq!((0..count).filter(is_known).count(), known);
    }
}
