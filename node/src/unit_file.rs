//! Reads a service's command line from its unit files, as systemd would, and quotes words for ours.

pub mod fuzz;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::root::Root;

/// Named to sort last, since the last `ExecStart` wins, as does the last of kubelet's own drop-ins.
pub const DROP_IN_NAME: &str = "zz-criscope.conf";
/// Earlier ones win.
const UNIT_DIRS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(Default)]
pub struct Service {
    /// Each `ExecStart` as it is written, with the file that it is in.
    pub commands: Vec<(String, PathBuf)>,
    environment: HashMap<String, String>,
}

/// Where our drop-in for a unit goes.
pub fn drop_in(unit: &str) -> PathBuf {
    format!("/etc/systemd/system/{unit}.d/{DROP_IN_NAME}").into()
}

pub fn find(root: &Root, unit: &str) -> Option<PathBuf> {
    let mut paths = UNIT_DIRS.iter().map(|dir| Path::new(dir).join(unit));
    paths.find(|path| root.exists(path) || root.path(path).ends_with("dev/null"))
}

impl Service {
    /// The service as it would be without the drop-in `ignored`.
    pub fn read(root: &Root, unit: &str, ignored: &Path) -> Result<Option<Self>> {
        let Some(main) = find(root, unit) else {
            return Ok(None);
        };
        let all = UNIT_DIRS
            .iter()
            .rev()
            .flat_map(|dir| root.list(format!("{dir}/{unit}.d")));
        let all = all.filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "conf")
                && path != ignored
        });
        let drop_ins: BTreeMap<_, _> = all
            .map(|path| (path.file_name().map(ToOwned::to_owned), path))
            .collect();

        let (mut service, mut environment_files) = (Self::default(), Vec::new());
        for file in std::iter::once(main).chain(drop_ins.into_values()) {
            for (key, value) in service_settings(&root.read_text(&file)?.unwrap_or_default()) {
                match (key.as_str(), value.is_empty()) {
                    ("ExecStart", true) => service.commands.clear(),
                    ("ExecStart", false) => service.commands.push((value, file.clone())),
                    ("Environment", true) => service.environment.clear(),
                    ("Environment", false) => service
                        .environment
                        .extend(words(&value).iter().filter_map(|word| pair(word))),
                    ("EnvironmentFile", true) => environment_files.clear(),
                    ("EnvironmentFile", false) => {
                        environment_files.push(value.trim_start_matches('-').to_owned())
                    }
                    _ => {}
                }
            }
        }
        // Files win over `Environment`, whatever the order. One that is missing may be made at boot.
        for file in environment_files {
            let file = file
                .replace("%n", unit)
                .replace("%N", unit.trim_end_matches(".service"));
            if file.contains(['*', '?', '%']) {
                bail!(
                    "{unit} names its environment with a pattern, {file}, which criscope does not follow"
                );
            }
            service.environment.extend(environment_file(
                &root.read_text(&file)?.unwrap_or_default(),
            ));
        }
        Ok(Some(service))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn program(arguments: &[String]) -> PathBuf {
        arguments
            .first()
            .map_or("", |first| first.trim_start_matches(['-', '+', '!']))
            .into()
    }

    /// A command's arguments: `$NAME` as a word of its own gives any number of them, and `${NAME}` stays in its word.
    pub fn expand(&self, command: &str) -> Vec<String> {
        let value = |name: &str| self.environment.get(name).cloned().unwrap_or_default();
        let expand = |word: String| match word
            .strip_prefix('$')
            .filter(|name| !name.starts_with(['{', '$']))
        {
            Some(name) => words(&value(name)),
            None => {
                let mut parts = word.split("${");
                let first = parts.next().unwrap_or_default().to_owned();
                vec![parts.fold(first, |done, part| match part.split_once('}') {
                    Some((name, rest)) => done + &value(name) + rest,
                    None => done + "${" + part,
                })]
            }
        };
        words(command).into_iter().flat_map(expand).collect()
    }
}

fn pair(assignment: &str) -> Option<(String, String)> {
    assignment
        .split_once('=')
        .map(|(key, value)| (key.trim().into(), value.trim().into()))
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';'])
}

fn service_settings(text: &str) -> Vec<(String, String)> {
    let (mut settings, mut in_service, mut joined) = (Vec::new(), false, String::new());
    for line in text.lines().filter(|line| !is_comment(line)).chain([""]) {
        joined.push_str(line.trim_start());
        if joined.ends_with('\\') {
            joined.pop();
            joined.push(' ');
            continue;
        }
        match std::mem::take(&mut joined).trim() {
            section if section.starts_with('[') => in_service = section == "[Service]",
            setting => settings.extend(pair(setting).filter(|_| in_service)),
        }
    }
    settings
}

/// A value may be quoted, and may go on over lines inside its quotes or after a backslash.
fn environment_file(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n").replace("\\\n", "");
    let (mut variables, mut rest) = (Vec::new(), text.as_str());
    while !rest.is_empty() {
        let (line, next) = rest.split_once('\n').unwrap_or((rest, ""));
        let Some(equals) = line.find('=').filter(|_| !is_comment(line)) else {
            rest = next;
            continue;
        };
        let (name, value) = (
            line[..equals].trim(),
            rest[equals + 1..].trim_start_matches([' ', '\t']),
        );
        let closing = |quote| {
            value
                .match_indices(quote)
                .map(|(at, _)| at)
                .find(|&at| at > 0 && !value[..at].ends_with('\\'))
        };
        match value
            .chars()
            .next()
            .filter(|c| matches!(c, '"' | '\''))
            .and_then(closing)
        {
            Some(end) => {
                variables.push((name.into(), value[1..end].replace("\\\"", "\"")));
                rest = &value[end + 1..];
            }
            None => {
                variables.push((name.into(), line[equals + 1..].trim().into()));
                rest = next;
            }
        }
    }
    variables
}

fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote, mut chars) =
        (Vec::new(), None::<String>, None, text.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => word.get_or_insert_default().extend(chars.next()),
            c if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            c if c.is_whitespace() && quote.is_none() => words.extend(word.take()),
            c => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

/// A path as one word of a unit's command line, with no meaning left in any of its characters.
pub fn quote(path: &Path) -> Result<String> {
    Ok(quote_setting(path)?.replace('$', "$$"))
}

/// The same for a setting, in which `$` means nothing.
pub fn quote_setting(path: &Path) -> Result<String> {
    let Some(text) = path
        .to_str()
        .filter(|text| !text.contains(char::is_control))
    else {
        bail!("{path:?} has characters that cannot go into a unit file");
    };
    Ok(format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    ))
}
