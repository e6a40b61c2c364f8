//! `tracker daemon`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use tracing::level_filters::LevelFilter;

use super::log::{self, LogFormat};
use super::output::say;
use super::{Global, exit, exit_for_error};
use crate::config::{Config, ConfigError, MarkerName, Markers, SourceChoice};
use crate::source;

#[derive(clap::Args)]
pub struct Args {
    /// The TOML configuration [default: /etc/tracker/tracker.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where pending reaps and the history are stored [default for root: /var/lib/tracker, or /var/db/tracker on macOS]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Pin the probes here, so that they follow lineage while the daemon is down
    #[arg(long, value_name = "DIR")]
    pin_dir: Option<PathBuf>,
    /// How to follow processes [default: auto]
    #[arg(long)]
    source: Option<SourceChoice>,
    /// Follow this marker too
    #[arg(long, value_name = "NAME")]
    marker: Vec<MarkerName>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "IP:PORT")]
    metrics_addr: Option<SocketAddr>,
    /// The lowest level to log
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// How the log on stderr is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Check the configuration, and exit
    #[arg(long)]
    check: bool,
}

impl Args {
    /// Flags win over the file.
    fn config(&self, global: &Global) -> Result<Config, ConfigError> {
        let mut config = Config::load(self.config.as_deref())?;
        let startup = &mut config.startup;
        startup.socket = global
            .socket()
            .filter(|path| path.as_os_str() != crate::client::NO_SOCKET)
            .or(startup.socket.take());
        startup.state_dir = self.state_dir.clone().or(startup.state_dir.take());
        startup.pin_dir = self.pin_dir.clone().or(startup.pin_dir.take());
        startup.source = self.source.unwrap_or(startup.source);
        startup.metrics_addr = self.metrics_addr.or(startup.metrics_addr);
        for name in &self.marker {
            config.track(name);
        }
        Markers::new(&config.markers, [0; 2])
            .map_err(|error| ConfigError(format!("--marker: {error}")))?;
        Ok(config)
    }
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    if args.check {
        let config = args.config(global)?;
        config
            .idle_policies(source::would_know_owners(&config))
            .iter()
            .for_each(|warning| say(format_args!("warning: {warning}")));
        return Ok(exit::SUCCESS);
    }
    log::start(args.log_format, args.log_level);
    let runtime = crate::client::runtime()?;
    let ended = runtime.block_on(crate::daemon::life::run(|| args.config(global)));
    // A write to a stalled disk must not keep the daemon from exiting.
    runtime.shutdown_background();
    match ended {
        // A program reads this log, and the last line matters most.
        Err(error) if args.log_format != LogFormat::Text => {
            tracing::error!("{error:#}");
            Ok(exit_for_error(&error))
        }
        ended => ended.map(|()| exit::SUCCESS),
    }
}
