//! The real binary between a client and a fake runtime that the test drives frame by frame.
#![allow(dead_code, reason = "each test binary uses its own part")]

mod peers;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

pub use peers::*;
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn wait_for<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The emulator that runs the binary under `tests/arm64`.
pub fn runner() -> Option<std::ffi::OsString> {
    std::env::var_os("CRISCOPE_RUNNER")
}

pub fn criscope() -> Command {
    let binary = env!("CARGO_BIN_EXE_criscope");
    let runner = runner();
    let mut command = Command::new(runner.as_deref().unwrap_or(binary.as_ref()));
    if runner.is_some() {
        command.arg(binary);
    }
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code().unwrap(),
            stdout,
            stderr,
        }
    }
}

/// A directory with a shim's sockets, configuration and log.
pub struct Node {
    dir: TempDir,
    pub shim: Option<Child>,
}

impl Node {
    pub fn new() -> Self {
        let node = Self {
            dir: TempDir::new().unwrap(),
            shim: None,
        };
        node.configure("");
        node
    }

    /// A running shim, with a runtime behind it and a client in front.
    pub async fn relaying() -> (Self, Runtime, Client) {
        Self::new().start_all().await
    }

    pub async fn start_all(mut self) -> (Self, Runtime, Client) {
        let runtime = Runtime::listen(&self.path("runtime.sock"));
        self.start().await;
        let client = self.client().await;
        (self, runtime, client)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn configure(&self, yaml: &str) {
        let metrics = if yaml.contains("metrics:") {
            ""
        } else {
            "metrics: {listen: '127.0.0.1:0'}\n"
        };
        fs::write(self.path("config.yaml"), format!("{metrics}{yaml}")).unwrap();
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = criscope();
        command
            .current_dir(self.dir.path())
            .args(args.split(' '))
            .args(["--admin-socket", "admin.sock"]);
        command
    }

    pub async fn run(&self, args: &str) -> Ran {
        tokio::process::Command::from(self.command(args))
            .output()
            .await
            .unwrap()
            .into()
    }

    pub fn shim_command(&self) -> Command {
        let mut command = self.command(
            "shim --listen cri.sock --runtime runtime.sock --config config.yaml --state-dir state",
        );
        command.stderr(
            File::options()
                .create(true)
                .append(true)
                .open(self.path("log"))
                .unwrap(),
        );
        command
    }

    pub async fn start(&mut self) {
        self.start_as(self.shim_command()).await;
    }

    pub async fn start_as(&mut self, mut command: Command) {
        self.shim = Some(command.spawn().unwrap());
        wait_for("the shim", async || {
            tokio::net::UnixStream::connect(self.path("admin.sock"))
                .await
                .ok()
        })
        .await;
    }

    pub fn kill(&mut self) {
        if let Some(mut shim) = self.shim.take() {
            let _ = shim.kill();
            let _ = shim.wait();
        }
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.path("cri.sock")).await
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub async fn logs(&self, text: &str) {
        wait_for(text, async || self.log().contains(text).then_some(())).await;
    }

    pub async fn status_says(&self, text: &str) -> Ran {
        wait_for(text, async || {
            Some(self.run("status").await).filter(|ran| ran.stdout.contains(text))
        })
        .await
    }

    pub async fn feature(&self, name: &str) -> serde_json::Value {
        let status = self.run("status -o json").await.json();
        status["features"]
            .as_array()
            .unwrap()
            .iter()
            .find(|feature| feature["name"] == name)
            .unwrap()
            .clone()
    }

    /// The whole HTTP response.
    pub async fn get(&self, path: &str) -> String {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let address = wait_for("the metrics port", async || {
            let metrics = self.feature("metrics").await;
            Some(
                metrics["detail"]
                    .as_str()?
                    .strip_prefix("http://")?
                    .strip_suffix("/metrics")?
                    .to_owned(),
            )
        });
        let mut stream = tokio::net::TcpStream::connect(address.await).await.unwrap();
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    pub fn peak_memory(&self) -> usize {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.shim.as_ref().unwrap().id()))
                .unwrap();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        kib.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the shim's log:\n{}", self.log());
        }
    }
}
