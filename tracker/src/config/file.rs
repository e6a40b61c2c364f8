//! The file's own shape, and errors that name its line and key.
//!
//! An error never quotes a line: the daemon is root, and the file it was given may be any file.

use std::io::Read;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::compiled::MAX_CONFIGURED_PATTERNS;
use super::values::{KeepEntry, Size, Span, Within, check_variable_name};
use super::{AutoReap, Config, Limits, Marker, MarkerName, OnChange, Owner, SourceChoice, Startup};
use crate::classify::assistant;
use crate::classify::escape::printable;
use crate::classify::server::Server;
use crate::config::Markers;
use crate::model::{JobLimits, SpareRule};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct ConfigError(pub String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    socket: Option<PathBuf>,
    state_dir: Option<PathBuf>,
    pin_dir: Option<PathBuf>,
    #[serde(default)]
    source: SourceChoice,
    metrics_addr: Option<SocketAddr>,
    #[serde(default)]
    test_variables: Vec<Spanned<String>>,
    #[serde(default)]
    limits: LimitsTable,
    #[serde(default)]
    marker: Vec<MarkerTable>,
    #[serde(default)]
    spare: Vec<Spanned<SpareRule>>,
    #[serde(default)]
    assistant: Vec<assistant::Rule>,
    #[serde(default)]
    server: Vec<Arc<Server>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct LimitsTable {
    /// The upper bound is the kernel's on pids.
    processes: Option<Within<1, { 1 << 22 }>>,
    marks: Option<Within<1, { 1 << 22 }>>,
    ring_bytes: Option<Within<4096, { 1 << 30 }>>,
}

/// A key that is left out keeps the value of the built-in marker of that name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct MarkerTable {
    name: Spanned<MarkerName>,
    keep: Option<Vec<KeepEntry>>,
    on_change: Option<OnChange>,
    owner: Option<Owner>,
    stages: Option<bool>,
    value_prefix: Option<String>,
    auto_reap: Option<AutoReap>,
    as_root: Option<bool>,
    delay: Option<Span>,
    grace: Option<Span>,
    max_age: Option<Spanned<Span>>,
    max_memory: Option<Spanned<Size>>,
    max_processes: Option<Spanned<Within<1, { 1 << 22 }>>>,
    spare: Option<Vec<Spanned<String>>>,
}

struct Fault {
    span: Option<Range<usize>>,
    key: String,
    message: String,
}

fn fault<T>(value: &Spanned<T>, key: String, message: impl ToString) -> Fault {
    Fault {
        span: Some(value.span()),
        key,
        message: message.to_string(),
    }
}

pub fn read(path: &Path) -> Result<Config, ConfigError> {
    let error = |cause: &dyn std::fmt::Display| ConfigError(format!("{}: {cause}", path.display()));
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|cause| error(&cause))?;
    file.take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| error(&cause))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(error(&"a configuration has at most 1 MiB"));
    }
    parse(path, &bytes)
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<Config, ConfigError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let not_text = |error: std::str::Utf8Error| Fault {
        span: Some(error.valid_up_to()..bytes.len()),
        key: String::new(),
        message: "the file is not UTF-8: save it in that encoding".into(),
    };
    str::from_utf8(bytes)
        .map_err(not_text)
        .and_then(deserialize)
        .and_then(merge)
        .map_err(|fault| {
            let before = bytes
                .get(..fault.span.map_or(0, |span| span.start))
                .unwrap_or_default();
            let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
            let key = if fault.key.is_empty() {
                fault.key
            } else {
                fault.key + ": "
            };
            ConfigError(format!("{}:{line}: {key}{}", path.display(), fault.message))
        })
}

fn deserialize(text: &str) -> Result<File, Fault> {
    let at = |key: String, error: &toml::de::Error| Fault {
        span: error.span(),
        key,
        message: error.message().into(),
    };
    let deserializer =
        toml::Deserializer::parse(text).map_err(|error| at(key_on_line(text, &error), &error))?;
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        // `Spanned` shows in the path as a member of its own.
        let key = error
            .path()
            .to_string()
            .replace(".$__serde_spanned_private_value", "");
        at(key.trim_matches('.').into(), error.inner())
    })
}

/// The key of the line with a syntax error, if it has one that looks like ours.
fn key_on_line(text: &str, error: &toml::de::Error) -> String {
    let key = || {
        let start = text
            .get(..error.span()?.start)?
            .rfind('\n')
            .map_or(0, |newline| newline + 1);
        let key = text[start..].lines().next()?.split_once('=')?.0.trim();
        (key.len() < 32
            && key
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'-'))
        .then_some(key)
    };
    key().unwrap_or_default().into()
}

fn merge(file: File) -> Result<Config, Fault> {
    let mut config = Config {
        startup: Startup {
            socket: file.socket,
            state_dir: file.state_dir,
            pin_dir: file.pin_dir,
            source: file.source,
            metrics_addr: file.metrics_addr,
            limits: file.limits.or_defaults(),
        },
        assistant_tables: file.assistant,
        servers: file.server,
        ..Config::default()
    };
    for (position, rule) in file.spare.into_iter().enumerate() {
        add_spare_rule(&mut config, rule, format!("spare[{position}]"))?;
    }
    let mut named = Vec::new();
    for (position, table) in file.marker.into_iter().enumerate() {
        let key = |key: &str| format!("marker[{position}].{key}");
        let name = table.name.clone();
        if named.contains(&name) {
            return Err(fault(&name, key("name"), "this marker has a table already"));
        }
        table.check(&config, key)?;
        table.apply(config.track(name.get_ref()));
        Markers::new(&config.markers, [0; 2]).map_err(|error| fault(&name, key("name"), error))?;
        named.push(name);
    }
    for name in &file.test_variables {
        add_test_variable(&mut config, name.get_ref())
            .map_err(|message| fault(name, "test-variables".into(), message))?;
    }
    Ok(config)
}

impl LimitsTable {
    fn or_defaults(self) -> Limits {
        let defaults = Limits::default();
        let ring_bytes = self.ring_bytes.map(|limit| limit.0.next_power_of_two());
        Limits {
            processes: self.processes.map_or(defaults.processes, |limit| limit.0),
            marks: self.marks.map_or(defaults.marks, |limit| limit.0),
            ring_bytes: ring_bytes.unwrap_or(defaults.ring_bytes),
        }
    }
}

impl MarkerTable {
    fn check(&self, config: &Config, key: impl Fn(&str) -> String) -> Result<(), Fault> {
        for rule in self.spare.iter().flatten() {
            config
                .spare_rule(rule.get_ref())
                .map_err(|message| fault(rule, key("spare"), message))?;
        }
        let limits = [
            ("max-age", self.max_age.as_ref().map(Spanned::span)),
            ("max-memory", self.max_memory.as_ref().map(Spanned::span)),
            (
                "max-processes",
                self.max_processes.as_ref().map(Spanned::span),
            ),
        ];
        match limits.into_iter().find(|(_, span)| span.is_some()) {
            Some((name, span)) if self.auto_reap.is_none() => Err(Fault {
                span,
                key: key(name),
                message: r#"this does nothing without auto-reap = "on" or "report""#.into(),
            }),
            _ => Ok(()),
        }
    }

    fn apply(self, marker: &mut Marker) {
        if let Some(keep) = self.keep {
            marker.keep = keep.into_iter().map(|entry| entry.0).collect();
        }
        marker.on_change = self.on_change.unwrap_or(marker.on_change);
        marker.owner = self.owner.unwrap_or(marker.owner);
        marker.stages = self.stages.unwrap_or(marker.stages);
        if let Some(prefix) = self.value_prefix {
            marker.value_prefix = prefix;
        }
        let policy = &mut marker.policy;
        policy.as_root = self.as_root.unwrap_or(policy.as_root);
        policy.auto_reap = self.auto_reap.unwrap_or(policy.auto_reap);
        policy.delay = self.delay.map_or(policy.delay, |span| span.0);
        policy.grace = self.grace.map_or(policy.grace, |span| span.0);
        policy.max_age = self.max_age.map(|span| span.into_inner().0);
        policy.limits = JobLimits {
            memory_bytes: self.max_memory.map(|size| size.into_inner().0),
            processes: self.max_processes.map(|count| count.into_inner().0),
        };
        policy.spare = self
            .spare
            .map(|rules| rules.into_iter().map(Spanned::into_inner).collect());
    }
}

fn add_spare_rule(config: &mut Config, rule: Spanned<SpareRule>, key: String) -> Result<(), Fault> {
    if let Err(message) = rule.get_ref().check() {
        return Err(fault(&rule, key, message));
    }
    if config.spare_rule(&rule.get_ref().name).is_ok() {
        let message = "there is a spare rule of that name already";
        return Err(fault(&rule, key + ".name", message));
    }
    config.spare_rules.push(rule.into_inner());
    Ok(())
}

fn add_test_variable(config: &mut Config, name: &str) -> Result<(), String> {
    check_variable_name(name, "a variable")?;
    if config.test_variables.iter().all(|known| known != name) {
        config.test_variables.push(name.into());
    }
    let markers = Markers::of(config, [0; 2]).map_err(|error| error.to_string())?;
    let has_room = markers.label(format!("{name}=").as_bytes()).is_some();
    has_room.then_some(()).ok_or_else(|| {
        format!(
            "more than {MAX_CONFIGURED_PATTERNS} markers, keep entries and test variables together"
        )
    })
}
