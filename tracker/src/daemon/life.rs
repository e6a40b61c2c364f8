//! The daemon's life: start, serve, reload, stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::accept::listen;
use super::listener::SocketClaim;
use super::{Service, follow, locked, metrics, notify};
use crate::config::{Config, ConfigError, SourceChoice};
use crate::engine::Store;
use crate::protocol::socket;
use crate::source::Tracking;
use crate::source::platform::{self, Table};

/// How long the start waits for the pending reaps. Those that come later are taken up then.
const RESTORE_PATIENCE: Duration = Duration::from_secs(2);

/// Runs the daemon until it gets TERM or INT. `load` gives the configuration, and again on HUP.
pub async fn run(load: impl Fn() -> Result<Config, ConfigError>) -> Result<()> {
    let (mut hang_up, mut terminate) = (
        signal(SignalKind::hangup())?,
        signal(SignalKind::terminate())?,
    );
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = load()?;
    let startup = config.startup.clone();
    let default_socket = || {
        if geteuid().is_root() {
            socket::SYSTEM.into()
        } else {
            socket::of_user()
        }
    };
    let path = startup.socket.clone().unwrap_or_else(default_socket);
    let mut claim = SocketClaim::new(&path)?;
    let scrapes = match startup.metrics_addr {
        Some(address) => Some(metrics::http::bind(address).await?),
        None => None,
    };
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    );

    platform::keep_heap_small();
    crate::source::reserve_reader();
    let table = Arc::new(Table::host().with_the_hosts_cgroups());
    let (tracking, fallback) = open_source(&table, &config)?;
    if let Some((warning, remedy)) = tracking.dropped_probes() {
        tracing::warn!("{warning}: {remedy}");
    }
    warn_of_idle_policies(&config, &tracking);
    let store = Store::open(
        &startup
            .state_dir
            .clone()
            .map_or_else(default_state_dir, Ok)?,
    );
    let service = Arc::new(Service {
        fallback,
        ..Service::new(tracking, table, config, Some(store))
    });
    let (source, processes) = {
        let tracking = service.tracking.current(None).await;
        (tracking.source_name().word(), tracking.index.len())
    };
    let _ = tokio::time::timeout(RESTORE_PATIENCE, tokio::spawn(restore(service.clone()))).await;
    platform::release_memory();
    platform::release_code();

    let mut following = tokio::spawn(follow(service.tracking.clone()));
    tokio::spawn(service.engine.clone().run_schedule());
    tokio::spawn(service.engine.clone().enforce_limits());
    tokio::spawn(service.engine.clone().sample_peaks());
    if let Some(listener) = scrapes {
        tokio::spawn(metrics::http::serve(service.clone(), listener));
    }
    let listener = claim.listen()?;
    let listening = tokio::spawn(listen(service.clone(), claim, listener));
    tracing::info!(socket = %path.display(), source, processes, "listening");
    let serving = format!("source {source}");
    notify::ready(&serving);
    tokio::spawn(notify::feed_watchdog(service.tracking.clone()));
    loop {
        tokio::select! {
            _ = hang_up.recv() => notify::reloading(),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            ended = &mut following => return ended?.context("cannot follow the source"),
        }
        let reloaded = reload(&service, &load).await;
        *locked(&service.refused_reload) =
            reloaded.as_ref().err().map(|error| format!("{error:#}"));
        match reloaded {
            Ok(()) => {
                tracing::info!("reloaded the configuration");
                notify::ready(&serving);
            }
            Err(error) => {
                tracing::error!("refused the new configuration and kept the old one: {error:#}");
                notify::ready(&format!("{serving}; refused the new configuration"));
            }
        }
    }
    notify::stopping();
    // That removes the socket.
    listening.abort();
    let _ = listening.await;
    Ok(())
}

/// Also returns why the source is not the probes, unless that is what was asked for.
fn open_source(table: &Arc<Table>, config: &Config) -> Result<(Tracking, Option<String>)> {
    let startup = &config.startup;
    let mut fallback = None;
    if startup.source != SourceChoice::Procfs {
        match platform::probe_host(
            table.clone(),
            config,
            startup.limits,
            startup.pin_dir.as_deref(),
        ) {
            Ok(tracking) => return Ok((tracking, None)),
            Err(error) if startup.source == SourceChoice::Ebpf => {
                return Err(error.context("cannot load the probes"));
            }
            Err(error) => {
                tracing::warn!(
                    "{}",
                    fallback.insert(format!(
                        "falling back to the process table, since {error:#}"
                    ))
                );
            }
        }
    }
    Ok((Tracking::scanning(table.clone(), config, None)?, fallback))
}

fn warn_of_idle_policies(config: &Config, tracking: &Tracking) {
    for warning in config.idle_policies(tracking.knows_owners()) {
        tracing::warn!("{warning}");
    }
}

fn default_state_dir() -> Result<PathBuf> {
    if geteuid().is_root() {
        return Ok(platform::SYSTEM_STATE_DIR.into());
    }
    let named = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let base = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(base
        .context("there is no home directory for the state: pass --state-dir")?
        .join("tracker"))
}

async fn restore(service: Arc<Service>) {
    if let Some(store) = &service.store {
        store.opened().await;
    }
    service.engine.restore_deferred().await;
}

async fn reload(service: &Service, load: impl Fn() -> Result<Config, ConfigError>) -> Result<()> {
    let (mut config, old) = (load()?, service.config());
    if config.startup != old.startup {
        tracing::warn!(
            "socket, state-dir, pin-dir, source, metrics-addr and [limits] change only at a restart"
        );
        config.startup = old.startup.clone();
    }
    let mut tracking = service.tracking.lock().await;
    tracking.set_markers(&config)?;
    let config = Arc::new(config);
    tracking.configure(config.clone());
    warn_of_idle_policies(&config, &tracking);
    service.engine.set_config(config);
    service.facts.forget_all();
    tracking.catch_up(None).await;
    Ok(())
}
