//! The metrics: their values, who sees them, the HTTP server, and a real Prometheus.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use tracker_tests::*;

use crate::restarts::Leak;

const PROMTOOL: Need = Need::Program("promtool");

pub fn tests(suite: &mut Suite) {
    suite.per_source(jobs_and_reaps_are_counted);
    suite.per_source(assistants_are_counted);
    suite
        .per_source(a_user_gets_only_their_own)
        .needs([Need::Root]);
    suite.per_source(promtool_finds_no_fault).needs([PROMTOOL]);
    suite.test(works_with_no_daemon).needs([PROMTOOL]);
    suite.test(http_is_bounded);
    suite.test(a_taken_address_is_an_error);
    suite
        .test(losses_and_full_maps_show)
        .needs([Need::Bpf])
        .exclusive();
    suite
        .test(the_alert_rules_pass_their_tests)
        .needs([PROMTOOL, Need::Checkout]);
    suite.test(prometheus_sees_a_leak).needs([
        Need::Bpf,
        Need::Checkout,
        Need::Program("prometheus"),
    ]);
}

/// By series, as it is written.
pub struct Samples(BTreeMap<String, f64>);

impl Samples {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
        Self(
            pairs
                .map(|(series, value)| (series.into(), value.parse().unwrap()))
                .collect(),
        )
    }

    pub fn of(daemon: &Daemon) -> Self {
        Self::parse(&daemon.tracker(["metrics"]).run().exits(0).stdout)
    }

    #[track_caller]
    pub fn get(&self, series: &str) -> f64 {
        *self.0.get(series).expect(series)
    }

    #[track_caller]
    pub fn job(&self, metric: &str, mark: &Mark, state: &str) -> f64 {
        self.get(&format!(
            "tracker_{metric}{{marker={:?},state={state:?}}}",
            mark.name
        ))
    }
}

fn serving(source: Source, mark: &Mark) -> DaemonBuilder {
    Daemon::with(source).args(["--metrics-addr", "127.0.0.1:0", "--marker", &mark.name])
}

/// The loopback address that follows `prefix` in a log.
fn address_in(log: impl Fn() -> String, prefix: &str) -> String {
    wait_for("the address is logged", || {
        let log = log();
        let rest = log.split_once(&format!("{prefix}127.0.0.1:"))?.1;
        let (port, _) = rest.split_once(|letter: char| !letter.is_ascii_digit())?;
        Some(format!("127.0.0.1:{port}"))
    })
}

fn address_of(daemon: &Daemon) -> String {
    address_in(|| daemon.stderr(), "http://")
}

/// The status and the body.
fn http(address: &str, request: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(patience())).unwrap();
    stream
        .write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes())
        .unwrap();
    let mut response = Vec::new();
    // A server that refuses a request halfway resets the connection after its answer.
    let _ = stream.read_to_end(&mut response);
    let response = String::from_utf8(response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect("a response");
    (head[9..12].parse().unwrap(), body.into())
}

fn packaged(path: &str) -> PathBuf {
    checkout().join("tracker/packaging").join(path)
}

fn jobs_and_reaps_are_counted(source: Source) {
    let mark = Mark::private();
    let daemon = serving(source, &mark).start();
    let before = Samples::of(&daemon);
    let another = || Mark::of(&mark.name);
    let large = Pose::line("large").memory(32);
    let _orphaned = Pose::line("owner")
        .child(&large)
        .exiting()
        .start_with(|owner| owner.mark(&mark));
    let stubborn = another();
    let _owned = Judge::idle_with(|idle| idle.arg("--ignore-term").mark(&stubborn));
    let _kept = Leak::start(another(), "TRACKER_KEEP=1");

    let (status, text) = http(&address_of(&daemon), "GET /metrics");
    assert_eq!(status, 200);
    assert!(!text.contains(&mark.value));
    let samples = Samples::parse(&text);
    let (leaked, expected) = match source {
        Source::Ebpf => ("orphaned", [1.0, 1.0, 0.0, 1.0]),
        Source::Procfs => ("unknown", [0.0, 0.0, 2.0, 1.0]),
    };
    for metric in ["jobs", "job_processes"] {
        let states = ["owned", "orphaned", "unknown", "kept"];
        assert_eq!(
            states.map(|state| samples.job(metric, &mark, state)),
            expected
        );
    }
    let mebibytes = samples.job("job_resident_bytes", &mark, leaked) / f64::from(1 << 20);
    assert!((32.0..64.0).contains(&mebibytes), "{mebibytes}");
    assert!((0.001..600.0).contains(&samples.job("job_oldest_age_seconds", &mark, leaked)));
    assert!(samples.get("tracker_kept_processes") >= 1.0);
    assert!(samples.get("process_resident_memory_bytes") > 1e6);

    daemon.call(
        "jobs.reap",
        json!({"marker": mark.json(), "grace_ms": 60_000}),
    );
    daemon.reap(&stubborn).exits(0);
    daemon
        .connect(Framing::Lines)
        .try_call("made.up", json!({}))
        .unwrap_err();
    let after = Samples::of(&daemon);
    assert_eq!(after.job("job_resident_bytes", &mark, leaked), 0.0);
    for (series, count) in [
        (
            r#"tracker_reaps_total{marker="MARKER",outcome="clean"}"#,
            2.0,
        ),
        (
            r#"tracker_reap_signals_total{marker="MARKER",signal="TERM"}"#,
            2.0,
        ),
        (
            r#"tracker_reap_signals_total{marker="MARKER",signal="KILL"}"#,
            1.0,
        ),
        (
            r#"tracker_request_duration_seconds_count{method="jobs.reap"}"#,
            2.0,
        ),
    ] {
        assert_eq!(
            after.get(&series.replace("MARKER", &mark.name)),
            count,
            "{series}"
        );
    }
    for event in ["fork", "exit"] {
        let series = format!("tracker_events_total{{event={event:?}}}");
        assert!(after.get(&series) >= before.get(&series) + 2.0, "{series}");
    }
    let mut new = after
        .0
        .keys()
        .filter(|series| !before.0.contains_key(*series));
    assert!(
        new.all(
            |series| series.contains(r#"method="jobs."#) || series.contains(r#"method="daemon."#)
        )
    );
}

fn assistant_table(name: &str) -> String {
    format!("[[assistant]]\nname = {name:?}\n")
}

fn assistants_are_counted(source: Source) {
    let (name, later) = (fresh(), fresh());
    let daemon = Daemon::with(source).config(assistant_table(&name)).start();
    let series = |name: &str| format!("tracker_assistants{{kind={name:?}}}");
    let count = || Samples::of(&daemon).get(&series(&name));
    assert_eq!(count(), 0.0);
    let wrapper = Pose::line(&format!("node /opt/bin/{name}"));
    let _wrapped = wrapper.child(&Pose::line(&name)).start();
    let _mentioned = Pose::line(&format!("grep {name} .")).start();
    let plain = Pose::line(&name).start();
    let _not_yet = Pose::line(&later).start();
    assert_eq!([count(), count()], [2.0; 2]);
    drop(plain);
    assert_eq!(count(), 1.0);

    daemon.write_config(&assistant_table(&later));
    daemon.signal(Signal::HUP);
    let counted = wait_for("the new rule counts", || {
        Samples::of(&daemon).0.remove(&series(&later))
    });
    assert_eq!(counted, 1.0);
}

fn a_user_gets_only_their_own(source: Source) {
    let (mark, name) = (Mark::private(), fresh());
    let daemon = serving(source, &mark)
        .config(assistant_table(&name))
        .start();
    let _job = Pose::line(&name)
        .start_with(|job| job.mark(&mark).env("TRACKER_KEEP", "1").user(User::nth(0)));
    for (user, count) in [(User::nth(0), 1.0), (User::nth(1), 0.0)] {
        let samples = Samples::parse(&daemon.tracker(["metrics"]).user(user).run().exits(0).stdout);
        assert_eq!(samples.job("jobs", &mark, "kept"), count);
        assert_eq!(samples.get("tracker_kept_processes"), count);
        assert_eq!(
            samples.get(&format!("tracker_assistants{{kind={name:?}}}")),
            count
        );
        assert!(
            !samples
                .0
                .keys()
                .any(|series| series.starts_with("tracker_reap"))
        );
    }
}

fn assert_promtool_accepts(text: &str) {
    let file = fs::File::open(write_file("metrics", text)).unwrap();
    let checked = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(file)
        .run()
        .exits(0);
    assert_eq!(checked.stdout + &checked.stderr, "");
}

fn promtool_finds_no_fault(source: Source) {
    let daemon = serving(source, &Mark::of(r#"ODD"NAME\"#)).start();
    let (_, text) = http(&address_of(&daemon), "GET /metrics");
    assert!(text.contains(r#"marker="ODD\"NAME\\""#));
    assert_promtool_accepts(&text);
}

fn works_with_no_daemon() {
    let mark = Mark::job();
    let _job = Judge::idle(&mark);
    let text = tracker(["metrics"])
        .run()
        .exits(0)
        .says("working alone")
        .stdout;
    assert!(Samples::parse(&text).job("jobs", &mark, "unknown") >= 1.0);
    assert!(!text.contains("process_cpu_seconds_total"));
    assert_promtool_accepts(&text);
}

fn http_is_bounded() {
    let daemon = serving(Source::Procfs, &Mark::private()).start();
    let address = address_of(&daemon);
    let sockets = || {
        let files = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap();
        let targets = files.filter_map(|file| file.ok()?.path().read_link().ok());
        targets
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count()
    };
    let before = sockets();
    let silent: Vec<_> = (0..100)
        .map(|_| TcpStream::connect(&address).unwrap())
        .collect();
    for (request, status) in [
        ("GET /healthz", 200),
        ("GET /readyz", 200),
        ("HEAD /metrics?name=x", 200),
        ("GET /", 404),
        ("POST /metrics", 405),
        ("nonsense", 400),
        (&format!("GET /{}", "x".repeat(40 << 10)), 431),
    ] {
        assert_eq!(http(&address, request).0, status, "{request:.40}");
    }
    assert!(sockets() <= before + 32);
    wait_until("the silent peers are dropped", || sockets() <= before);
    drop(silent);
}

fn a_taken_address_is_an_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let daemon = Daemon::with(Source::Procfs)
        .args(["--metrics-addr", &address])
        .prepare();
    daemon.command().run().exits(3).says(&address);
}

fn losses_and_full_maps_show() {
    let config = "[limits]\nring-bytes = 4096\nmarks = 64";
    let daemon = Daemon::with(Source::Ebpf).config(config).start();
    let before = Samples::of(&daemon);
    daemon.pause();
    let leak = Leak::hidden(Mark::job());
    Storm::start(3000).finish();
    daemon.resume();
    assert_eq!(daemon.members(&leak.mark), [leak.pid]);

    let after = Samples::of(&daemon);
    for (series, least) in [
        ("tracker_lost_events_total", 3000.0),
        ("tracker_rebuilds_total", 1.0),
        (r#"tracker_map_failures_total{map="marks"}"#, 1.0),
        ("tracker_event_lag_seconds_sum", 0.01),
    ] {
        assert!(after.get(series) >= before.get(series) + least, "{series}");
    }
    assert_eq!(after.get(r#"tracker_map_capacity{map="marks"}"#), 64.0);
    for map in ["processes", "marks", "user_share"] {
        assert!(
            after.get(&format!("tracker_map_entries{{map={map:?}}}")) >= 1.0,
            "{map}"
        );
    }
}

fn the_alert_rules_pass_their_tests() {
    let tests = packaged("prometheus/alerts.test.yml");
    Command::new("promtool")
        .args(["test", "rules"])
        .arg(tests)
        .run()
        .exits(0);
}

/// The rules are the shipped ones, with seconds for minutes.
fn prometheus_sees_a_leak() {
    let mark = Mark::private();
    let daemon = serving(Source::Ebpf, &mark).start();
    let shipped = fs::read_to_string(packaged("prometheus/alerts.yml")).unwrap();
    write_file(
        "alerts.yml",
        shipped
            .replace("[10m]", "[2s]")
            .replace("for: 15m", "for: 1s"),
    );
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{"job_name": "tracker", "static_configs": [{"targets": [address_of(&daemon)]}]}],
    });
    write_file("prometheus.yml", config.to_string());
    let _prometheus = Judge::spawn(&mut sh(
        "exec prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:0 2> log",
    ));
    let log = || fs::read_to_string("log").unwrap_or_default();
    let address = address_in(log, r#"msg="Listening on" address="#);
    wait_until("Prometheus is ready", || {
        http(&address, "GET /-/ready").0 == 200
    });
    let finds = |query: &str| {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (status, body) = http(&address, &format!("GET /api/v1/query?query={encoded}"));
        assert_eq!(status, 200, "{query}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["data"]["result"] != json!([])
    };
    let alert = format!(
        r#"ALERTS{{alertname="TrackerLeaksGrowing", marker={:?}, alertstate="firing"}}"#,
        mark.name
    );
    wait_until("the daemon is scraped", || finds("up == 1"));
    assert!(!finds(&alert));
    let _leak = Judge::finished(sh("for i in $(seq 12); do sleep 600 & done").mark(&mark));
    wait_until("the alert fires", || finds(&alert));

    let dashboard = fs::read(packaged("grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    for panel in panels.filter(|panel| panel["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let query = query
                .replace("$instance", ".+")
                .replace("$__rate_interval", "1m");
            wait_until(&query, || finds(&query));
        }
    }
    daemon.reap(&mark).exits(0);
    wait_until("the alert ends", || !finds(&alert));
}
