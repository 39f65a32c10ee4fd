//! An API server that never looks at a request.

use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// `answer` gives the status and the body for each request by its number. Returns a kubeconfig, written in `dir`.
pub async fn serve(dir: &Path, mut answer: impl FnMut(usize) -> (u16, String) + Send + 'static) -> PathBuf {
    let (api, file) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), dir.join("kubeconfig"));
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", api.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    tokio::spawn(async move {
        for turn in 0.. {
            let (mut stream, _) = api.accept().await.unwrap();
            let _ = stream.read(&mut [0; 4096]).await;
            let (code, body) = answer(turn);
            let _ = stream.write_all(format!("HTTP/1.1 {code} X\r\nconnection: close\r\n\r\n{body}").as_bytes()).await;
        }
    });
    file
}
