//! The answers of one made-up host, at the time of [`Page::fixed`](crate::cli::text::Page::fixed).

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::background::record::Record;
use crate::background::{Listed, Standing};
use crate::cli::overview::Overview;
use crate::cli::panes::Report;
use crate::protocol::{
    Explanations, History, LeakList, ProcessList, ReapGroup, Status, StreamEvent, Summary, Sweep,
    Tree, Verdict,
};
use crate::source::host_memory::{Fill, HostMemory};

const MIB: u64 = 1 << 20;
const MINUTES_AGO: &str = "2026-03-05T12:18:00.250Z";
const HOURS_AGO: &str = "2026-03-05T09:05:07Z";
const DAYS_AGO: &str = "2026-02-27T20:00:00Z";
const APP: &str = "/home/alice/src/shop/worktrees/checkout-page";
const VITE: &str = "/usr/bin/node /home/alice/src/shop/node_modules/.bin/vite --port 3000";
const WORKER: &str = "/usr/bin/node /home/alice/src/shop/node_modules/vitest/dist/worker.js";
const CONTAINER: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
const IN_USE: &str = "pid 7001 (firefox) is connected to it";

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(read::<serde_json::Map<_, _>>(changes));
    base
}

fn session() -> Value {
    json!({
        "name": "CLAUDE_CODE_SESSION_ID", "value": "6f1c2b9e-7d4a-4c55-9a31-0b8e5d2f7c10",
        "uid": 1000, "id": "3fa9c2d1", "kept": false,
    })
}

fn build() -> Value {
    json!({"name": "CI_JOB_ID", "value": "9184467", "uid": 1001, "id": "b07e5a44", "kept": false})
}

/// It has the members of a process, a node, a job and a leak, and each takes its own.
fn server() -> Value {
    json!({
        "pid": 51200, "ppid": 1, "uid": 1000, "user": "alice", "directory": APP, "pane_pid": 2001,
        "comm": "node", "command": VITE, "label": VITE, "started": HOURS_AGO, "since": HOURS_AGO,
        "cgroup": "/user.slice/user-1000.slice/user@1000.service/app.slice/tmux-spawn-5c1e77aa-0d0f-4b1c-8a57-3f0c6f3f5a11.scope",
        "marks": [session()], "rss_bytes": 1250 * MIB, "memory_bytes": 1250 * MIB,
        "swap_bytes": 310 * MIB, "cpu_ms": 754_000, "ports": [3000, 24678], "basis": "lineage",
    })
}

fn worker() -> Value {
    let own = json!({
        "pid": 51377, "ppid": 51200, "command": WORKER, "label": WORKER, "started": MINUTES_AGO,
        "since": MINUTES_AGO, "rss_bytes": 96 * MIB, "memory_bytes": 96 * MIB, "swap_bytes": 0,
        "cpu_ms": 3000, "ports": [],
    });
    with(server(), own)
}

fn database() -> Value {
    let command = "postgres -D /builds/商店/データ --password *** \x1b[2J";
    json!({
        "pid": 3904417, "ppid": 1, "uid": 1001, "user": "gitlab-runner", "comm": "postgres",
        "directory": "/builds/商店/データ", "command": command, "label": command,
        "started": DAYS_AGO, "since": DAYS_AGO, "marks": [build()], "rss_bytes": 48 * MIB,
        "memory_bytes": 48 * MIB, "swap_bytes": 0, "cpu_ms": 11_400_000, "ports": [5432],
        "container": CONTAINER, "basis": "lineage",
    })
}

pub fn processes(with_usage: bool) -> ProcessList {
    let init = json!({
        "pid": 1, "ppid": 0, "uid": 0, "user": "root", "comm": "systemd", "command": "",
        "started": DAYS_AGO, "marks": [],
    });
    let processes = [init, database(), server(), worker()];
    let mut list: ProcessList =
        read(json!({"basis": "lineage", "complete": true, "processes": processes}));
    for process in list.processes.iter_mut().filter(|_| !with_usage) {
        process.usage = None;
    }
    list
}

pub fn jobs() -> Summary {
    let job = |process, name, own| {
        let usual = json!({
            "owner": "alive", "owner_pids": [2140], "orphaned": false, "processes": 4, "kept": 0,
            "kept_by": [], "total_cpu_ms": 9_100_000, "totals_complete": true,
        });
        with(with(with(process, usual), name), own)
    };
    let orphaned = json!({"owner": "exited", "orphaned": true, "orphaned_since": HOURS_AGO});
    let gemini = json!({"name": "ASSISTANT", "value": "gemini:2140:88123", "id": "77d0e1b8"});
    read(json!({"jobs": [
        job(server(), session(), with(orphaned, json!({"kept": 1, "kept_by": [51390]}))),
        job(worker(), gemini, json!({"label": "node /usr/local/bin/gemini --yolo"})),
        job(database(), build(), json!({"owner": "unknown", "owner_pids": [], "kept": 0, "totals_complete": false})),
    ]}))
}

fn claude() -> Value {
    json!({"kind": "assistant", "name": "claude", "ended": true, "job": "3fa9c2d1"})
}

pub fn leaks() -> LeakList {
    let leak = |process: Value, state, origin: Value, own| {
        let usual = json!({"pids": [process["pid"]], "state": state, "origin": origin});
        with(with(process, usual), own)
    };
    let origin = |kind, name| json!({"kind": kind, "name": name});
    let assistant =
        json!({"pid": 8812, "command": "codex", "pane_pid": null, "directory": "/home/alice"});
    read(json!({
        "basis": "lineage",
        "leaks": [
            leak(server(), "orphaned", claude(), json!({"pids": [51200, 51201, 51202], "in_use": IN_USE})),
            leak(worker(), "detached", origin("pane", "tmux"), json!({})),
            leak(worker(), "hung_up", origin("terminal", "pts/4"), assistant),
            leak(database(), "orphaned", origin("cron", "cron"), json!({})),
        ],
        "zombies": [{"pid": 3904001, "command": "sleep infinity", "count": 212, "container": CONTAINER}],
    }))
}

pub fn overview() -> Overview {
    let fill = |used, total| Fill {
        used_bytes: used * MIB,
        total_bytes: total * MIB,
    };
    Overview {
        warnings: Vec::new(),
        memory: Some(HostMemory {
            memory: fill(9300, 16_000),
            swap: fill(3990, 4096),
        }),
        leaks: leaks().leaks,
        jobs: jobs().jobs,
        cause: None,
    }
}

pub fn tree() -> Tree {
    let kept = json!({"depth": 1, "pid": 51390, "label": "ssh-agent -s", "kept": true});
    let mcp = json!({"depth": 2, "pid": 51380, "label": "npm exec @playwright/mcp@latest", "mcp_server": "playwright"});
    read(json!({
        "basis": "lineage",
        "root": with(server(), json!({"depth": 0})),
        "processes": [with(worker(), json!({"depth": 1})), with(worker(), mcp), with(worker(), kept)],
    }))
}

fn left(pid: u32, reason: &str) -> Value {
    json!({"pid": pid, "reason": reason})
}

fn plan_json() -> Value {
    let shared = with(worker(), json!({"pid": 51390, "command": "tmux -L test"}));
    let why = json!({"why": format!("it is in use: {IN_USE}")});
    json!({
        "outcome": "survivors", "basis": "lineage",
        "survivors": [left(51200, "running"), left(51377, "running")],
        "spared": [with(left(51390, "spared"), why)],
        "names": {"51200": "node", "51377": "node", "51390": "tmux: server"},
        "processes": [server(), worker(), shared],
    })
}

pub fn plan() -> Verdict {
    read(plan_json())
}

fn reaped_json() -> Value {
    let done = json!({
        "outcome": "clean", "survivors": [], "terminated": [51200, 51377], "killed": [51377],
        "processes": [],
    });
    with(plan_json(), done)
}

pub fn reaped() -> Verdict {
    read(reaped_json())
}

pub fn withheld() -> Verdict {
    let survivors = [json!({"pid": null, "reason": "not permitted"})];
    read(json!({"outcome": "survivors", "basis": "scan", "survivors": survivors, "spared": []}))
}

pub fn sweep(is_done: bool) -> Sweep {
    let swept = |job: Value, result| json!({"id": job["id"], "job": job, "age_ms": 90_000_000, "orphaned_ms": 1_200_000, "result": result});
    let names = json!({"spared": [], "names": {"3904417": "postgres"}});
    let results = match is_done {
        true => [
            reaped_json(),
            with(
                reaped_json(),
                json!({"terminated": [3904417], "killed": []}),
            ),
        ],
        false => [
            plan_json(),
            with(
                plan_json(),
                json!({"survivors": [left(3904417, "running")], "processes": [database()]}),
            ),
        ],
    };
    let [first, second] = results;
    let jobs = [swept(session(), first), swept(build(), with(second, names))];
    read(json!({"outcome": "unknown", "jobs": jobs, "skipped": [build()]}))
}

pub fn history() -> History {
    let reap = |time, trigger, subject, result| {
        let usual = json!({"time": time, "uid": 1000, "trigger": trigger, "report_only": false, "omitted": 0, "result": result});
        with(usual, subject)
    };
    let many = json!({"terminated": Vec::from_iter(1..=32), "killed": [], "spared": []});
    let report = json!({"job": build(), "uid": 1001, "report_only": true});
    let commands = json!({"freed_bytes": 1346 * MIB, "leftovers": [server(), worker()]});
    let why = format!(
        "the job had 4.2G of memory, and its max-memory is 4.0G; its largest branch has 3.9G, and holds pid 51200 (node); nothing was stopped, since pid 51200 has to be left: it is in use: {IN_USE}"
    );
    let blocked = json!({"job": session(), "report_only": true, "why": why});
    read(json!({
        "pending": [{"job": session(), "uid": 1000, "trigger": "when_orphaned", "awaits": [2140]}],
        "reaps": [
            reap(MINUTES_AGO, "request", json!({"selection": "port 3000"}), with(reaped_json(), commands)),
            reap(MINUTES_AGO, "max_memory", blocked, with(plan_json(), json!({"survivors": []}))),
            reap(HOURS_AGO, "request", json!({"under": 1, "omitted": 369}), with(reaped_json(), many)),
            reap(DAYS_AGO, "orphaned", report, plan_json()),
        ],
    }))
}

pub fn reap_groups() -> Vec<ReapGroup> {
    read(json!([
        {"directory": APP, "report_only": false, "reaps": 31, "processes": 412, "freed_bytes": 9400 * MIB},
        {"directory": APP, "report_only": true, "reaps": 2, "processes": 9, "freed_bytes": 310 * MIB},
        {"report_only": false, "reaps": 4, "processes": 4, "freed_bytes": 0},
    ]))
}

pub fn death() -> Explanations {
    let sender =
        json!({"pid": 60112, "uid": 1000, "command": "pkill -f node", "jobs": [session()]});
    let ended = json!({
        "time": MINUTES_AGO, "exit_code": null, "signal": 15, "by": "process", "cpu_ms": 754_000,
        "cause": "pid 60112 sent it SIGTERM", "sender": sender,
    });
    read(json!({"processes": [{
        "pid": 51200, "ppid": 2001, "uid": 1000, "directory": APP, "comm": "node", "command": VITE,
        "started": HOURS_AGO, "marks": [], "basis": "lineage", "jobs": [], "ended": ended,
        "ancestors": [{"pid": 2001, "started": DAYS_AGO, "exited": false, "label": "-bash"}],
    }]}))
}

pub fn explanations() -> Explanations {
    let ancestor = |pid, exited, label: Option<&str>| json!({"pid": pid, "started": HOURS_AGO, "exited": exited, "label": label});
    let fate = json!({"owner": "exited", "stopped": true, "left_unattended": format!("it is in use: {IN_USE}")});
    let own = json!({
        "ancestors": [
            ancestor(51188, true, Some("npm run dev")),
            ancestor(2140, true, Some("claude --continue")),
            ancestor(2001, false, Some("-bash")),
            ancestor(1, false, None),
        ],
        "jobs": [with(session(), fate)], "origin": claude(),
        "leak": {"pid": 51190, "state": "orphaned", "since": MINUTES_AGO},
    });
    read(json!({"processes": [with(server(), own)]}))
}

pub fn panes() -> Report {
    let busy = json!({
        "pane_id": "%3", "session": "work", "window": "1:checkout page", "agent_kind": "claude",
        "evidence_pid": 2140, "evidence_label": "claude --continue --model opus", "leaks": [51200, 51377],
    });
    let idle = json!({"pane_id": "%12", "session": "notes", "window": "0:vim", "agent_kind": "none", "leaks": []});
    read(json!({"results": [with(server(), busy), with(worker(), idle)]}))
}

pub fn background_jobs(standings: [Standing; 2]) -> Vec<Listed> {
    let running = json!({
        "project": APP, "version": 1, "id": "5c1e0f6b2a9d4e77", "name": "web", "mark": "1", "command": VITE, "dir": APP,
        "status": "running", "pid": 51200, "supervisor_pid": 51199, "created": HOURS_AGO,
        "started": HOURS_AGO, "adopted": false, "kept": false, "watches": [],
        "on_success": "turn", "on_failure": "turn", "on_kill": "turn",
    });
    let failed = json!({
        "name": "integration-tests", "status": "exited", "reason": "exit", "exit_code": 1,
        "ended": MINUTES_AGO, "command": "cargo test --workspace", "id": "9d02b7c4e1f3a865",
    });
    let jobs: Vec<Record> = read(json!([with(running.clone(), failed), running]));
    let listed = |(job, standing)| Listed { job, standing };
    jobs.into_iter().zip(standings).map(listed).collect()
}

pub fn events() -> Vec<StreamEvent> {
    let event = |own| with(with(worker(), json!({"time": MINUTES_AGO})), own);
    let kinds = [
        json!({"event": "fork"}),
        json!({"event": "exec"}),
        json!({"event": "exit", "signal": 9}),
    ];
    read(json!(kinds.map(event)))
}

pub const WARNING: &str = "the policy of CI_JOB_ID cannot act on this host: with no probes, the \
    daemon never learns that the owner of a job has exited";

pub fn status() -> Status {
    read(json!({
        "source": "ebpf", "agent": true, "pid": 812, "version": "1.2.3", "started": DAYS_AGO,
        "processes": 412, "jobs": 3, "pinned": true, "lost_events": 0, "skipped_runs": 0,
        "lost_runs": 0, "map_failures": 0, "past_limit": 0, "rebuilds": 0, "map_entries": 412,
        "map_capacity": 131072, "mark_entries": 3, "mark_capacity": 16384, "pending_reaps": 1,
        "markers": ["TRACKER_JOB", "ASSISTANT", "CLAUDE_CODE_SESSION_ID", "CODEX_SESSION_ID", "CI_JOB_ID"],
        "warnings": [WARNING],
    }))
}
