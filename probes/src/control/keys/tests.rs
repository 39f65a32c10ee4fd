use rustls::NamedGroup;

use super::{FILE_LIMIT, Keys, PROBE_KEY, Role};

#[test]
fn only_the_keys_are_read_and_none_past_the_limit() {
    let (dir, keys) = (tempfile::tempdir().unwrap(), Keys::generate().unwrap());
    let write =
        |name: &str, content: &[u8]| std::fs::write(dir.path().join(name), content).unwrap();
    keys.0
        .iter()
        .for_each(|(name, content)| write(name, content));
    write("notes.txt", b"a change to this must not restart a prober");
    assert!(Keys::read(dir.path()) == keys);
    write(PROBE_KEY, &vec![1; FILE_LIMIT as usize + 1]);
    assert_eq!(
        Keys::read(dir.path()).probe_key().unwrap_err().to_string(),
        "the keys have no usable probe.key"
    );
}

/// Of the coordinator with an agent.
async fn key_exchange(keys: &Keys) -> NamedGroup {
    let (near, far) = tokio::io::duplex(1 << 16);
    let connector = keys.connector(Role::Coordinator, Role::Agent).unwrap();
    let acceptor = keys.acceptor(Role::Agent, Role::Coordinator).unwrap();
    let dialled = connector.connect(Role::Agent.server_name(), near);
    let (_near, far) = tokio::try_join!(dialled, acceptor.accept(far)).unwrap();
    let (_, agent) = far.get_ref();
    agent.negotiated_key_exchange_group().unwrap().name()
}

#[tokio::test]
async fn new_keys_shake_hands_with_no_p384_arithmetic() {
    let keys = Keys::generate().unwrap();
    assert_eq!(key_exchange(&keys).await, NamedGroup::X25519);
    for role in Role::ALL {
        let key = rcgen::KeyPair::try_from(&keys.key(role).unwrap()).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}

#[tokio::test]
async fn the_keys_that_a_released_coordinator_made_still_work() {
    let keys = Keys::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    assert_eq!(key_exchange(&keys).await, NamedGroup::X25519);
}
