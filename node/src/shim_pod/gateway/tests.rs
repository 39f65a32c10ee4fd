use super::*;

/// On a port of its own. Every command only repeats its input.
async fn gateway() -> SocketAddr {
    let host = Host {
        user: nix::unistd::geteuid().as_raw(),
        command: |_| {
            let mut cat = Command::new("cat");
            cat.stdin(Stdio::null()).stdout(Stdio::piped());
            cat
        },
        namespace: "criscope".into(),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(serve_on(host, listener, watch::channel(State::Standby).1));
    address
}

/// The connection, and the first line of the answer.
async fn ask(gateway: SocketAddr, request: &str) -> (BufReader<TcpStream>, String) {
    let mut stream = BufReader::new(TcpStream::connect(gateway).await.unwrap());
    // A refusal can cut it short.
    let _ = stream.write_all(format!("{request}\n").as_bytes()).await;
    let mut answer = String::new();
    stream.read_line(&mut answer).await.unwrap();
    (stream, answer)
}

const FOLLOW: &str = r#"{"follow": {"token": "t", "source": null}}"#;

#[test]
fn a_connections_owner_is_that_of_its_client_end_while_it_is_open() {
    let ip = format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]));
    let row = |from: u16, to: u16, state, uid| {
        format!("0: {ip}:{from:04X} {ip}:{to:04X} {state} 0:0 0:0 0 {uid} 0 1\n")
    };
    let table = [
        row(PORT, 40000, "01", 0),
        row(40000, PORT, "01", 1000),
        row(40001, PORT, "01", 0),
        row(40002, PORT, "06", 0),
    ];
    let owners = [40000, 40001, 40002]
        .map(|port| owner(&table.concat(), ([127, 0, 0, 1], port).into(), PORT));
    assert_eq!(owners, [Some(1000), Some(0), None]);
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_commands_past_the_limit_are_refused_until_one_ends() {
    let (gateway, mut running) = (gateway().await, Vec::new());
    for number in 0..320 {
        let (stream, answer) = ask(gateway, FOLLOW).await;
        assert_eq!(
            answer.contains("32 commands are running"),
            number >= 32,
            "{answer}"
        );
        running.extend((number < 32).then_some(stream));
    }
    running[0].shutdown().await.unwrap();
    running[0].read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(
        ask(gateway, r#""rollout""#).await.1,
        "{\"Ok\":\"standby\"}\n"
    );
}

#[tokio::test]
async fn a_request_is_read_at_its_limit_and_refused_as_too_long_at_ten_times() {
    let gateway = gateway().await;
    for (size, said) in [
        (16 << 10, "standby"),
        (160 << 10, "the request is over 16 KiB"),
    ] {
        let request = " ".repeat(size - 10) + r#""rollout""#;
        let (_, answer) = ask(gateway, &request).await;
        assert!(answer.contains(said), "{answer}");
    }
}

#[tokio::test]
async fn a_run_ends_when_its_errands_reach_their_limit() {
    let (mut run, _) = ask(gateway().await, FOLLOW).await;
    let (mut errand, mut passed) = ([b'e'; 1024], 0);
    while passed < 10 << 20
        && run.write_all(&errand).await.is_ok()
        && run.read_exact(&mut errand).await.is_ok()
    {
        passed += errand.len();
    }
    // The run can end before the last is answered.
    assert!([1023 << 10, 1024 << 10].contains(&passed), "{passed}");
}
