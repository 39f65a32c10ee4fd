//! Starting each proxy between two unix sockets.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result};

/// Killed on drop.
pub struct Proxy(Child);

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(command: &mut Command) -> Result<Proxy> {
    command.spawn().map(Proxy).with_context(|| format!("starting {:?}; use tests/bench/run", command.get_program()))
}

/// Copies bytes without reading them: the least that a proxy can cost.
pub fn socat(listen: &Path, runtime: &Path) -> Result<Proxy> {
    let ends = [format!("UNIX-LISTEN:{}", listen.display()), format!("UNIX-CONNECT:{}", runtime.display())];
    start(Command::new("socat").args(["-b", "262144"]).args(ends))
}

pub fn nginx(dir: &Path, listen: &Path, runtime: &Path) -> Result<Proxy> {
    let (listen, runtime) = (listen.display(), runtime.display());
    let config = format!(
        "daemon off; master_process off; pid nginx.pid;
        events {{}}
        http {{
            access_log off;
            client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
            uwsgi_temp_path tmp; scgi_temp_path tmp;
            keepalive_requests 100000000;
            upstream runtime {{ server unix:{runtime}; keepalive 8; keepalive_requests 100000000; }}
            server {{
                listen unix:{listen} http2;
                location / {{ grpc_pass grpc://runtime; grpc_buffer_size 256k; }}
            }}
        }}"
    );
    fs::write(dir.join("nginx.conf"), config)?;
    start(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir))
}

/// Every feature is at its default. The file keeps a real node's configuration and metrics port out of it.
pub fn shim(dir: &Path, listen: &Path, runtime: &Path) -> Result<Proxy> {
    fs::write(dir.join("config.yaml"), r#"metrics: {listen: "127.0.0.1:0"}"#)?;
    let mut shim = Command::new(env!("CARGO_BIN_EXE_criscope"));
    shim.arg("shim").arg("--listen").arg(listen).arg("--runtime").arg(runtime);
    for (flag, name) in [("--config", "config.yaml"), ("--admin-socket", "admin.sock"), ("--state-dir", "state")] {
        shim.arg(flag).arg(dir.join(name));
    }
    start(&mut shim)
}
