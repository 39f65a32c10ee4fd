//! The leases of host-local that no sandbox holds. Each keeps an address from every new pod.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use criscope_base::text;
use criscope_proto::cri::{ListPodSandboxResponse, Method};
use criscope_shim::runtime::{RuntimeClient, RuntimeError};
use serde_json::Value;

const USUAL_DIR: &str = "/var/lib/cni/networks";
const CONFIGURATION_DIR: &str = "/etc/cni/net.d";
/// A runtime lists a sandbox only once its network is set up, which kubelet gives four minutes.
const GRACE: Duration = Duration::from_secs(300);
/// A crash leaves a few behind, and they do no harm.
pub const HARMFUL: usize = 10;
const FILE_LIMIT: usize = 65_536;
const SHOWN: usize = 3;

/// Their files.
pub async fn leaked(runtime: &RuntimeClient) -> Result<Vec<String>, RuntimeError> {
    let listed: ListPodSandboxResponse = runtime.call(Method::ListPodSandbox, ()).await?;
    let sandboxes = listed.items.into_iter().map(|sandbox| sandbox.id).collect();
    Ok(find(
        Path::new(CONFIGURATION_DIR),
        Path::new(USUAL_DIR),
        &sandboxes,
    ))
}

/// `None` if there are none.
pub fn sentence(leaked: &[String]) -> Option<String> {
    let dir = Path::new(leaked.first()?).parent()?.display();
    let addresses = leaked
        .iter()
        .filter_map(|file| Some(Path::new(file).file_name()?.display()));
    let count = match leaked.len() {
        1 => "1 address is".into(),
        many => format!("{many} addresses are"),
    };
    Some(format!(
        "{count} leased to no sandbox, in {dir}: {}; to free them, delete the files that `criscope check -o json` lists as leakedLeases",
        text::list(&Vec::from_iter(addresses), SHOWN)
    ))
}

fn find(configurations: &Path, usual_dir: &Path, sandboxes: &HashSet<String>) -> Vec<String> {
    let configured = configured_dir(configurations, usual_dir);
    let dirs = BTreeSet::from_iter(files_in(usual_dir).into_iter().chain(configured.clone()));
    let mut leaked = Vec::new();
    for dir in dirs {
        let leases = Vec::from_iter(files_in(&dir).into_iter().filter_map(Lease::read));
        let (held, others): (Vec<_>, Vec<_>) = leases
            .into_iter()
            .partition(|it| sandboxes.contains(&it.holder));
        // podman and nerdctl keep their leases beside the runtime's, for containers that it never lists.
        if !held.is_empty() || Some(&dir) == configured.as_ref() {
            leaked.extend(others.into_iter().filter(|lease| lease.age > GRACE));
        }
    }
    leaked.sort_by_key(|lease| lease.address);
    Vec::from_iter(leaked.iter().map(|lease| lease.file.display().to_string()))
}

/// That of the network that the runtime uses, which is the first by its file's name.
fn configured_dir(configurations: &Path, usual_dir: &Path) -> Option<PathBuf> {
    let is_network = |file: &PathBuf| {
        file.extension()
            .is_some_and(|it| it == "conf" || it == "conflist" || it == "json")
    };
    let first = files_in(configurations)
        .into_iter()
        .filter(is_network)
        .min()?;
    let network: Value = serde_json::from_slice(&fs::read(first).ok()?).ok()?;
    let name = network["name"]
        .as_str()
        .filter(|name| !["podman", "bridge"].contains(name))?;
    let plugins = network["plugins"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&network]);
    let data_dir = plugins
        .filter_map(|it| it["ipam"]["dataDir"].as_str())
        .find(|dir| !dir.is_empty());
    Some(data_dir.map_or(usual_dir, Path::new).join(name))
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).take(FILE_LIMIT).collect()
}

struct Lease {
    file: PathBuf,
    address: IpAddr,
    holder: String,
    age: Duration,
}

impl Lease {
    /// `None` for the lock, and for the note of the last address given out.
    fn read(file: PathBuf) -> Option<Self> {
        let address = file.file_name()?.to_str()?.parse().ok()?;
        let text = fs::read_to_string(&file).ok()?;
        let written = fs::metadata(&file).ok()?.modified().ok()?;
        Some(Self {
            address,
            holder: text.lines().next().unwrap_or_default().trim().into(),
            age: written.elapsed().unwrap_or_default(),
            file,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn lease(dir: &Path, name: &str, holder: &str, age: u64) {
        let file = dir.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, format!("{holder}\r\neth0")).unwrap();
        let written = SystemTime::now() - Duration::from_secs(age);
        fs::File::open(file).unwrap().set_modified(written).unwrap();
    }

    fn found(root: &Path) -> Vec<String> {
        let leaked = find(
            &root.join("net.d"),
            &root.join("usual"),
            &["live".into()].into(),
        );
        let prefix = format!("{}/", root.display());
        leaked
            .iter()
            .map(|file| file.replace(&prefix, ""))
            .collect()
    }

    #[test]
    fn a_lease_that_is_held_or_new_or_another_engines_is_not_leaked() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        lease(root, "usual/pods/10.0.0.2", "live", 900);
        lease(root, "usual/pods/10.0.0.10", "gone", 900);
        lease(root, "usual/pods/10.0.0.9", "gone too", 900);
        lease(root, "usual/pods/10.0.0.4", "starting", 200);
        lease(root, "usual/pods/last_reserved_ip.0", "10.0.0.4", 900);
        lease(root, "usual/podman/10.88.0.2", "podman's", 900);
        assert_eq!(found(root), ["usual/pods/10.0.0.9", "usual/pods/10.0.0.10"]);
    }

    #[test]
    #[ignore = "slow"]
    fn in_full_leases_past_the_limit_are_not_read() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir(root.join("net.d")).unwrap();
        fs::write(root.join("net.d/10-pods.conf"), r#"{"name": "pods"}"#).unwrap();
        let name = |number: u32| format!("usual/pods/{}", std::net::Ipv4Addr::from(number));
        for numbers in [0..65_536, 65_536..655_360] {
            // Links save the disk. A file can have only so many.
            for number in numbers {
                let first = root.join(name(number - number % 4096));
                match number % 4096 {
                    0 => lease(root, &name(number), "gone", 900),
                    _ => fs::hard_link(first, root.join(name(number))).unwrap(),
                }
            }
            assert_eq!(found(root).len(), 65_536);
        }
    }

    #[test]
    fn the_configured_network_counts_though_every_lease_of_it_has_leaked() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        lease(root, "state/pods/fd00::2", "gone", 900);
        assert_eq!(found(root), [""; 0]);
        let network = serde_json::json!({"name": "pods", "plugins": [{"ipam": {"dataDir": root.join("state")}}]});
        fs::create_dir(root.join("net.d")).unwrap();
        fs::write(root.join("net.d/10-pods.conflist"), network.to_string()).unwrap();
        assert_eq!(found(root), ["state/pods/fd00::2"]);
    }
}
