//! An API server whose answers the test gives.

use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// In place of a status: the request is never answered.
pub const HANG: u16 = 0;

/// `answer` gives the status and the body for each request by its number. Returns a kubeconfig, written in `dir`.
pub async fn serve(
    dir: &Path,
    mut answer: impl FnMut(usize) -> (u16, String) + Send + 'static,
) -> PathBuf {
    let mut turns = 0..;
    route(dir, move |_| answer(turns.next().unwrap())).await
}

/// The URL in a kubeconfig from here.
pub fn url(kubeconfig: &Path) -> String {
    let read: serde_json::Value =
        serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    read["clusters"][0]["cluster"]["server"]
        .as_str()
        .unwrap()
        .into()
}

/// The same as [`serve`], by each request's method and target, such as `GET /api/v1/nodes?&limit=500`.
pub async fn route(
    dir: &Path,
    mut answer: impl FnMut(&str) -> (u16, String) + Send + 'static,
) -> PathBuf {
    let (api, file) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        dir.join("kubeconfig"),
    );
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", api.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    tokio::spawn(async move {
        let mut unanswered = Vec::new();
        loop {
            let (mut stream, _) = api.accept().await.unwrap();
            let mut request = [0; 4096];
            let _ = stream.read(&mut request).await;
            let (code, body) = answer(
                String::from_utf8_lossy(&request)
                    .split(" HTTP/")
                    .next()
                    .unwrap(),
            );
            if code == HANG {
                unanswered.push(stream);
                continue;
            }
            let _ = stream
                .write_all(
                    format!("HTTP/1.1 {code} X\r\nconnection: close\r\n\r\n{body}").as_bytes(),
                )
                .await;
            // To close with some of the request unread would reset the connection.
            let _ = stream.shutdown().await;
            tokio::spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
        }
    });
    file
}
