//! `tracker doctor`

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::output::Format;
use super::text::{Page, count, word};
use super::{Global, exit};
use crate::client::{Link, Purpose, Unavailable};
use crate::config::{Config, DEFAULT_PATH};
use crate::protocol::{SourceName, Status, StatusParams};
use crate::source::{self, Finding, Grade, platform};

const CONFIGURATION: &str = "configuration";
const DAEMON: &str = "agent";

#[derive(clap::Args)]
pub struct Args {
    /// The TOML configuration to check [default: /etc/tracker/tracker.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    /// The worst of the checks.
    status: Grade,
    checks: Vec<Finding>,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let (config, configuration) = configuration(args.config.as_deref());
    let failure = match configuration.status {
        Grade::Failed => exit::USAGE,
        _ => exit::UNKNOWN,
    };
    let daemon = Link::new(global.socket().as_deref(), Purpose::Answer).call(&StatusParams {});
    let daemon = daemon.map(|answer| match answer {
        Ok(status) if status.refuses_caller => Err(Unavailable::Foreign),
        answer => answer,
    });
    let served = matches!(&daemon, Ok(Ok(status)) if status.source == SourceName::Ebpf);

    let mut checks = platform::examine(&config, served);
    checks.push(configuration);
    // A daemon gives these warnings itself.
    if !matches!(daemon, Ok(Ok(_))) {
        let idle = config
            .idle_policies(source::would_know_owners(&config))
            .into_iter();
        checks.extend(idle.map(|detail| Finding::new("policies", Grade::Warning, detail)));
    }
    checks.extend(match daemon {
        Ok(Ok(status)) => running_daemon(&status),
        Ok(Err(unavailable)) => {
            let detail = format!("{unavailable}, so commands work alone");
            let remedy = match unavailable {
                Unavailable::NoDaemon if platform::is_in_a_container() => {
                    "mount the host's /run/tracker here, or run a daemon with the host's pid namespace"
                }
                Unavailable::NoDaemon => "start its service, or run `tracker daemon` as root",
                Unavailable::Foreign => "run the daemon as root, in the host's pid namespace",
                _ => "restart the daemon, or remove its socket if it is gone for good",
            };
            vec![Finding::new(DAEMON, Grade::Warning, detail).remedy(remedy)]
        }
        Err(error) => vec![
            Finding::new(DAEMON, Grade::Failed, error)
                .remedy("check --socket and TRACKER_SOCKET, then read the daemon's log"),
        ],
    });
    let worst = checks.iter().map(|check| check.status).max();
    let status = worst.unwrap_or(Grade::Ok);
    let text = |report: &Report| text(&Page::stdout(), &report.checks);
    args.format.print(&Report { status, checks }, text)?;
    Ok(match status {
        Grade::Failed => failure,
        _ => exit::SUCCESS,
    })
}

/// Where the file cannot be used, the other checks go on with the defaults.
fn configuration(named: Option<&Path>) -> (Config, Finding) {
    let path = named.unwrap_or(DEFAULT_PATH.as_ref());
    let shown = path.display();
    let finding = |grade, detail: String| Finding::new(CONFIGURATION, grade, detail);
    let unusable = match std::fs::File::open(path).map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound) if named.is_none() => {
            finding(Grade::Ok, format!("there is no {shown}: the defaults hold"))
        }
        Err(ErrorKind::PermissionDenied) if named.is_none() => {
            finding(Grade::Skipped, format!("this user may not read {shown}"))
        }
        _ => match Config::load(Some(path)) {
            Ok(config) => {
                let markers = count(config.markers.len(), "marker", "markers");
                let valid = finding(Grade::Ok, format!("{shown} is valid: {markers}"));
                return (config, valid);
            }
            Err(error) => finding(Grade::Failed, error.to_string())
                .remedy("correct the file: no daemon starts with it"),
        },
    };
    (Config::default(), unusable)
}

fn running_daemon(status: &Status) -> Vec<Finding> {
    let (place, version) = (super::status::whereabouts(status), &status.version);
    let source = word(status.source);
    let summary = format!("{place}, version {version}, source {source}");
    let mut findings = vec![Finding::new(DAEMON, Grade::Ok, summary)];
    let warning = |name, detail: &str| Finding::new(name, Grade::Warning, detail);
    let own = env!("CARGO_PKG_VERSION");
    if version != own {
        let detail = format!("the daemon is version {version}, and this command {own}");
        findings.push(warning("agent-version", &detail).remedy("restart the daemon"));
    }
    if status.source == SourceName::Ebpf && !status.pinned {
        let detail = "the probes are not pinned, so a restart drops running jobs to basis scan";
        findings.push(warning("agent-pins", detail).remedy("start the daemon with --pin-dir"));
    }
    if status.map_failures > 0 {
        let failures = status.map_failures;
        let detail = format!("the kernel's maps have refused {failures} of the probes' updates");
        let remedy = "if `tracker status` shows a full map, raise [limits] and restart the daemon";
        findings.push(warning("agent-maps", &detail).remedy(remedy));
    }
    let own_warnings = status.warnings.iter();
    findings.extend(own_warnings.map(|detail| warning("agent-warning", detail)));
    findings
}

pub(super) fn text(page: &Page, checks: &[Finding]) -> String {
    let mut fields = Vec::new();
    for check in checks {
        let name = format!("{:<9}{}", word(check.status), check.name);
        fields.push((name, check.detail.clone()));
        let remedy = check.remedy.as_ref();
        fields.extend(remedy.map(|remedy| (String::new(), format!("to mend it: {remedy}"))));
    }
    page.fields(&fields)
}
