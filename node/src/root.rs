//! The file system being installed to: this node's, or an image's in a directory.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

const LINK_LIMIT: usize = 40;
/// For a path with too many links: nothing can be opened or made here. The kernel would follow the next link out of an image.
const NOWHERE: &str = "/dev/null/too-many-links";
const TEXT_LIMIT: u64 = 4 << 20;

pub struct Root {
    dir: PathBuf,
    /// Whether systemd and kubelet are running from it.
    pub live: bool,
}

impl Root {
    pub fn new(image: Option<PathBuf>) -> Result<Self> {
        match image {
            Some(dir) if !dir.is_dir() => bail!("--root {} is not a directory", dir.display()),
            image => Ok(Self {
                live: image.is_none(),
                dir: image.unwrap_or("/".into()),
            }),
        }
    }

    /// Where a node's `path` is for us. An image's absolute links are followed inside the image, never out of it.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match self.resolve(path.as_ref(), &mut 0) {
            Some(resolved) => self.dir.join(resolved),
            None if self.live => self.dir.join(path),
            None => NOWHERE.into(),
        }
    }

    /// `None` if it takes too many links.
    fn resolve(&self, path: &Path, links: &mut usize) -> Option<PathBuf> {
        let mut resolved = PathBuf::new();
        for component in path.components() {
            match component {
                Component::ParentDir => drop(resolved.pop()),
                Component::Normal(name) => match fs::read_link(self.dir.join(&resolved).join(name))
                {
                    Ok(target) if *links < LINK_LIMIT => {
                        *links += 1;
                        resolved = self.resolve(&resolved.join(target), links)?;
                    }
                    Ok(_) => return None,
                    Err(_) => resolved.push(name),
                },
                _ => {}
            }
        }
        Some(resolved)
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).exists()
    }

    /// `None` if the file is not there.
    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let mut bytes = Vec::new();
        match File::open(self.path(&path))
            .and_then(|file| file.take(TEXT_LIMIT + 1).read_to_end(&mut bytes))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => {
                Err(error).with_context(|| format!("cannot read {}", path.as_ref().display()))
            }
            Ok(length) if length as u64 > TEXT_LIMIT => {
                bail!("{} is over 4 MiB", path.as_ref().display())
            }
            Ok(_) => Ok(Some(
                String::from_utf8_lossy(&bytes)
                    .trim_start_matches('\u{feff}')
                    .into(),
            )),
        }
    }

    /// The entries of a directory, sorted by name. None if it is not there.
    pub fn list(&self, dir: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(&dir))
            .into_iter()
            .flatten()
            .flatten();
        let mut paths: Vec<_> = entries
            .map(|entry| dir.as_ref().join(entry.file_name()))
            .collect();
        paths.sort();
        paths
    }

    /// Keeps other runs out until the file is dropped. It locks a directory, so nothing is left behind.
    pub fn lock(&self) -> Result<File> {
        let dir = File::open(self.path(if self.exists("/etc/systemd") {
            "/etc/systemd"
        } else {
            "/"
        }))?;
        match dir.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another criscope install or uninstall is running")
            }
            other => Ok(other.map(|()| dir)?),
        }
    }
}

#[test]
fn a_file_past_the_limit_is_an_error_and_a_circle_of_links_ends() {
    let dir = tempfile::tempdir().unwrap();
    let root = Root::new(Some(dir.path().into())).unwrap();
    let file = File::create(dir.path().join("file")).unwrap();
    for (size, is_read) in [
        (TEXT_LIMIT, true),
        (TEXT_LIMIT + 1, false),
        (1 << 30, false),
    ] {
        file.set_len(size).unwrap();
        assert_eq!(root.read_text("/file").is_ok(), is_read, "{size}");
    }
    std::os::unix::fs::symlink("circle", dir.path().join("circle")).unwrap();
    assert!(root.read_text("/circle").is_err());
}

#[test]
fn a_link_past_the_limit_is_not_followed_in_the_image_or_out_of_it() {
    let (image, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let root = Root::new(Some(image.path().into())).unwrap();
    let inside = root.path(outside.path());
    fs::create_dir_all(&inside).unwrap();
    fs::write(inside.join("0"), "the image's").unwrap();
    fs::write(outside.path().join("0"), "the host's").unwrap();
    let link = |number: usize| outside.path().join(number.to_string());
    for number in 1..=400 {
        std::os::unix::fs::symlink(link(number - 1), inside.join(number.to_string())).unwrap();
    }
    assert_eq!(root.read_text(link(40)).unwrap().unwrap(), "the image's");
    for links in [41, 400] {
        assert!(root.read_text(link(links)).is_err(), "{links}");
    }
}
