//! Scans of a made-up procfs. Nothing here signals, and its pids are above any that Linux hands out.
//!
//! A file that is a FIFO holds its reader up, so a test can change the tree at that very point.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::*;
use crate::config::{Config, Marker};
use crate::source::{Depth, SharedTracking, Tracking};

const FIRST_PID: u32 = 5_000_000;
const MARKED: &str = "JOB=a\0";
const KEPT: &str = "JOB=a\0TRACKER_KEEP=1\0";
const EXITING: u32 = 0x4;

/// Processes are named by small numbers. 0 as a parent stands for pid 1.
#[derive(Clone)]
struct Procfs(Arc<tempfile::TempDir>);

fn stat(parent: u32, state: char, flags: u32, threads: u32, start: u64) -> String {
    let mut fields = [0; 53];
    fields[4] = if parent == 0 { 1 } else { FIRST_PID + parent }.into();
    (fields[9], fields[20], fields[22]) = (flags.into(), threads.into(), start);
    (fields[26], fields[38], fields[51]) = (4096, 17, 6);
    let numbers: String = fields[4..]
        .iter()
        .map(|field| format!(" {field}"))
        .collect();
    format!("0 (made up) {state}{numbers}\n")
}

fn running(parent: u32) -> String {
    stat(parent, 'S', 0, 1, 1)
}

impl Procfs {
    /// Process 1 is a member, and no test touches it.
    fn new() -> Self {
        let procfs = Self(Arc::new(tempfile::tempdir().unwrap()));
        procfs.write("self/status", &format!("NSpid:\t{}\n", std::process::id()));
        procfs.add(1, 0, MARKED);
        procfs
    }

    /// A number at the start of `name` is that of a process.
    fn path(&self, name: &str) -> PathBuf {
        let (first, rest) = name.split_at(name.find('/').unwrap_or(name.len()));
        let first = first
            .parse()
            .map_or(first.into(), |number: u32| (FIRST_PID + number).to_string());
        self.0.path().join(first + rest)
    }

    fn write(&self, name: &str, text: &str) {
        self.remove(name);
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.path(name)).or_else(|_| fs::remove_dir_all(self.path(name)));
    }

    fn add(&self, number: u32, parent: u32, environment: &str) {
        self.write(&format!("{number}/environ"), environment);
        self.write(&format!("{number}/status"), "Uid:\t7\t7\t7\t7\n");
        self.write(&format!("{number}/stat"), &running(parent));
    }

    /// Process 2, whose leader has exited and whose thread 9 runs.
    fn add_without_leader(&self) {
        self.add(2, 0, "");
        self.write("2/stat", &stat(0, 'Z', EXITING, 2, 1));
        self.write("2/task/9/stat", &running(0));
        self.write("2/task/9/environ", MARKED);
    }

    /// Opening it fails with `ELOOP`, which stands for any error that is not harmless.
    fn spoil(&self, name: &str) {
        self.remove(name);
        symlink(self.path(name), self.path(name)).unwrap();
    }

    fn deny(&self, name: &str) {
        fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o0)).unwrap();
    }

    fn hang(&self, name: &str) {
        self.remove(name);
        mkfifoat(CWD, self.path(name), Mode::RWXU).unwrap();
    }

    /// Its birth tick never ends.
    fn add_newborn(&self, number: u32, parent: u32, environment: &str) {
        self.add(number, parent, environment);
        self.write(&format!("{number}/stat"), &stat(parent, 'S', 0, 1, 1 << 38));
    }

    fn table(&self) -> Arc<Table> {
        Arc::new(Table::at(self.0.path()))
    }

    fn tracking(&self) -> Tracking {
        Tracking::scanning(self.table(), &Config::of_marker("JOB"), None).unwrap()
    }

    /// The next read of the file gets `text`, and by then `change` has happened.
    fn on_read(&self, name: &str, text: &str, change: fn(&Self)) {
        self.hang(name);
        let (procfs, name, text) = (self.clone(), name.to_owned(), text.to_owned());
        std::thread::spawn(move || {
            let mut fifo = File::options()
                .write(true)
                .open(procfs.path(&name))
                .unwrap();
            procfs.write(&name, &text);
            change(&procfs);
            fifo.write_all(text.as_bytes()).unwrap();
        });
    }
}

type Step = fn(&Procfs);

/// Scans after each step. Returns the job's members, and the cause if the answer would be unknown.
async fn scan_after(steps: &[Step]) -> String {
    // Root would read a file of mode 0. This holds for this thread and the readers that it starts.
    let mut held = capabilities(None).unwrap();
    held.effective = CapabilitySet::empty();
    set_capabilities(None, held).unwrap();

    let (procfs, mut index) = (Procfs::new(), Index::default());
    let markers = Arc::new(Markers::new(&[Marker::plain("JOB")], [1, 1]).unwrap());
    let mark = markers.mark("JOB", b"a", 7).unwrap();
    let mut scanner = Scanner::new(procfs.table(), markers, None);
    for step in steps {
        step(&procfs);
        scanner.scan(&mut index).await;
    }
    let causes: Vec<_> = scanner
        .gaps
        .iter()
        .map(|gap| format!("({})", gap.doubt))
        .collect();
    let mut members: Vec<Process> = index.members(mark).cloned().collect();
    members.sort_by_key(|member| member.id.pid);
    let mut words = Vec::new();
    for member in members {
        // As a reap does before it signals.
        let unread = scanner.rescan(&mut index, &[member.id.pid]).await;
        let state = match (unread.is_empty(), member.is_kept_at_all(0)) {
            (false, _) => ":unread",
            (true, true) => ":kept",
            (true, false) => "",
        };
        words.push(format!("{}{state}", member.id.pid - FIRST_PID));
    }
    fs::set_permissions(procfs.0.path(), PermissionsExt::from_mode(0o700)).unwrap();
    let text = [words, causes].concat().join(" ");
    text.replace(procfs.0.path().to_str().unwrap(), "ROOT")
        .replace(&FIRST_PID.to_string()[..6], "")
        .replace(
            &io::Error::from(rustix::io::Errno::LOOP).to_string(),
            "ELOOP",
        )
}

/// Each row is a test: its name, what the last scan finds, and the steps.
macro_rules! scans {
    ($($name:ident: $expected:literal, $($step:expr),+;)*) => {$(
        #[tokio::test]
        async fn $name() {
            assert_eq!(scan_after(&[$($step),+]).await, $expected);
        }
    )*};
}

fn second(procfs: &Procfs) {
    procfs.add(2, 0, MARKED);
}

/// Process 2 is kept and cannot be read. Its child and grandchild have unset the entry.
fn unreadable_keeper(procfs: &Procfs) {
    procfs.add(2, 0, KEPT);
    procfs.add(3, 2, MARKED);
    procfs.add(4, 3, MARKED);
    procfs.spoil("2/environ");
}

scans! {
    a_member_brings_its_descendants: "1 2 3", |p| { p.add(2, 1, "A=1\0"); p.add(3, 2, "A=1\0"); p.add(4, 0, "A=1\0") };
    a_member_stays_known_when_it_hides: "1 2", second, |p| p.write("2/environ", "title\0");
    keep_is_remembered: "1 3:kept", |p| { p.add(2, 0, KEPT); p.add(3, 2, MARKED) }, |p| { p.remove("2"); p.add(3, 0, MARKED) };
    a_reused_pid_inherits_nothing: "1", second, |p| { p.add(2, 0, "A=1\0"); p.write("2/stat", &stat(0, 'S', 0, 1, 2)) };
    a_marker_behind_a_long_entry: "1 2", |p| p.add(2, 0, &format!("A={}\0{MARKED}", "x".repeat(300_000)));
    a_start_before_the_clocks_zero: "1 2 3", |p| { second(p); p.write("2/stat", &stat(0, 'S', 0, 1, 1_844_674_407_000)); p.add(3, 2, "A=1\0") };

    a_zombie_is_gone: "1", second, |p| p.write("2/stat", &stat(0, 'Z', EXITING, 1, 1));
    gone_before_its_stat: "1", |p| { second(p); p.remove("2/stat") };
    gone_after_its_stat: "1", |p| { second(p); p.on_read("2/stat", &running(0), |p| p.remove("2")) };
    gone_leaving_a_child: "1 3", |p| { second(p); p.on_read("2/stat", &running(0), |p| { p.remove("2"); p.add(3, 0, MARKED) }) };
    a_dead_leader_with_a_thread: "1 2", Procfs::add_without_leader;
    the_leader_ends_under_the_read: "1 2", |p| { second(p); p.on_read("2/stat", &running(0), Procfs::add_without_leader) };
    a_thread_ends_under_the_read: "1 2", |p| {
        p.add_without_leader();
        p.on_read("2/task/9/stat", &running(0), |p| fs::rename(p.path("2/task/9"), p.path("2/task/10")).map(|()| p.write("2/task/10/stat", &running(0))).unwrap());
    };
    a_thread_starts_another_and_ends: "1 2", |p| {
        p.add_without_leader();
        p.on_read("2/task/9/stat", &stat(0, 'R', EXITING, 2, 1), |p| { p.write("2/task/10/stat", &running(0)); p.write("2/task/10/environ", MARKED) });
    };

    a_denied_environment_is_harmless: "1", |p| { second(p); p.deny("2/environ") };
    a_denied_process_is_harmless: "1", |p| { second(p); p.deny("2/stat") };
    a_member_that_becomes_denied_is_not_gone: "1 2:unread", second, |p| p.deny("2/stat");

    one_failure_is_retried: "1 2", |p| { second(p); p.on_read("2/stat", "garbage", second) };
    a_garbled_stat: "1 (cannot parse ROOT/2/stat)", |p| { second(p); p.write("2/stat", "2 (x") };
    a_failing_stat: "1 (cannot read ROOT/2/stat: ELOOP)", |p| { second(p); p.spoil("2/stat") };
    a_failing_directory: "1 (cannot read ROOT/2: ELOOP)", |p| p.spoil("2");
    a_failing_environment: "1 (cannot read ROOT/2/environ: ELOOP)", |p| { second(p); p.spoil("2/environ") };
    a_failing_status: "1 (cannot read ROOT/2/status: ELOOP)", |p| { second(p); p.spoil("2/status") };
    a_failing_thread: "1 (cannot read ROOT/2/task/9/stat: ELOOP)", |p| { p.add_without_leader(); p.spoil("2/task/9/stat") };
    a_live_process_that_lacks_a_file: "1 (cannot read ROOT/2/status: No such file or directory (os error 2))", |p| { second(p); p.remove("2/status") };
    an_environment_that_never_comes: "1 (the environment of pid 2 could not be read in time)", |p| p.add(2, 0, "");
    a_member_that_fails_stays_one: "1 2:unread (cannot read ROOT/2/stat: ELOOP)", second, |p| p.spoil("2/stat");
    a_failure_ends_with_its_cause: "1 2", |p| { second(p); p.spoil("2/stat") }, second;
    an_unread_parent_may_be_kept: "1 3:unread 4:unread (cannot read ROOT/2/environ: ELOOP)", unreadable_keeper;
    and_turns_out_to_be: "1 2:kept 3:kept 4:kept", unreadable_keeper, |p| p.add(2, 0, KEPT);

    a_newcomer_that_hangs_hides_no_later_one: "1 2 4 (the environment of pid 3 could not be read in time)",
        |p| { second(p); p.on_read("2/stat", &running(0), |p| { p.add(3, 0, MARKED); p.hang("3/environ") }) },
        |p| p.on_read("2/stat", &running(0), |p| p.add(4, 0, MARKED));

    a_last_pid_that_is_always_0: "1 3", |p| {
        p.write("loadavg", "0.00 0.00 0.00 0/0 0\n");
        second(p);
        p.on_read("2/stat", &running(0), |p| { p.remove("2"); p.add(3, 0, MARKED) });
    };
    a_second_listing_that_fails: "1 2 (cannot read ROOT: Permission denied (os error 13))", |p| {
        second(p);
        p.on_read("2/stat", &running(0), |p| fs::set_permissions(p.0.path(), PermissionsExt::from_mode(0o300)).unwrap());
    };
    no_procfs: "(ROOT is not a procfs of this pid namespace: No such file or directory (os error 2))", |p| p.remove("self");
    an_outer_procfs: "(ROOT belongs to another pid namespace: mount a new one)", |p| p.write("self/status", &format!("NSpid:\t{0}\t{0}\n", std::process::id()));
    an_outer_procfs_without_nspid: "(ROOT belongs to another pid namespace: mount a new one)", |p| p.write("self/status", "Pid:\t0\n");
}

fn id_of(tracking: &Tracking, number: u32) -> ProcessId {
    tracking.index.by_pid(FIRST_PID + number).unwrap().id
}

fn subtree(tracking: &Tracking, root: u32) -> Vec<u32> {
    let found = tracking.index.subtree(id_of(tracking, root));
    found.map(|process| process.id.pid - FIRST_PID).collect()
}

#[tokio::test]
async fn a_pid_that_is_reused_within_its_tick_has_no_ancestry() {
    let procfs = Procfs::new();
    procfs.add(9, 0, "A=1\0");
    procfs.add_newborn(2, 1, "A=1\0");
    procfs.add_newborn(3, 2, "A=1\0");
    let mut tracking = procfs.tracking();
    for _ in 0..2 {
        tracking.catch_up(None).await;
        assert_eq!(subtree(&tracking, 1), [1, 2, 3]);
    }
    assert_eq!(tracking.totals.exits, 0);

    // The last look before a signal is at the child alone.
    procfs.add_newborn(2, 9, "A=1\0");
    let child = id_of(&tracking, 3);
    assert_eq!(tracking.refresh(&[child]).await, [0; 0]);
    assert_eq!(subtree(&tracking, 1), [1]);
    assert_eq!(subtree(&tracking, 9), [9, 2, 3]);
    assert_eq!(*tracking.index.get(child).unwrap().marks, []);
}

#[tokio::test]
async fn an_answer_waits_for_a_slow_environment_without_the_lock() {
    let procfs = Procfs::new();
    procfs.add(2, 0, "");
    let shared = SharedTracking::new(procfs.tracking());
    let mark = shared.lock().await.markers().mark("JOB", b"a", 7).unwrap();
    let meanwhile = async {
        let tracking = shared.lock().await;
        assert!(tracking.gap(Some(7)).is_some());
        procfs.write("2/environ", MARKED);
    };
    let (tracking, ()) = tokio::join!(biased; shared.current(Some(mark)), meanwhile);
    assert_eq!(tracking.gap(None), None);
    assert_eq!(tracking.index.members(mark).count(), 2);
}

#[test]
fn a_detail_is_missing_only_if_the_process_has_none() {
    let details = |procfs: &Procfs| procfs.table().details(FIRST_PID + 1, Depth::Full);
    let bare = details(&Procfs::new()).unwrap().1;
    assert_eq!((bare.executable, bare.cgroup), (None, None));
    for name in ["1/cmdline", "1/cgroup", "1/exe"] {
        let procfs = Procfs::new();
        fs::create_dir(procfs.path(name)).unwrap();
        assert_ne!(details(&procfs).unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn a_read_that_fails_is_no_answer() {
    type Says = fn(&Table, u32) -> bool;
    let rows: [(&str, Says); 10] = [
        ("1/fd", |table, pid| table.output_pipes(pid).is_ok()),
        ("1/fd", |table, pid| table.input_pipes(pid, true).is_ok()),
        ("1/fd", |table, pid| {
            table.ports(pid, &Default::default()).is_ok()
        }),
        ("1/status", |table, pid| table.is_thread(pid).is_ok()),
        ("1/status", |table, pid| table.nesting(pid).is_ok()),
        ("1/status", has_surroundings),
        ("self/status", has_surroundings),
        ("1/stat", |table, pid| !table.hides(pid)),
        ("self/mountinfo", |table, _| table.caveat().is_none()),
        ("self/mountinfo", |table, _| table.cgroup_id("/").is_ok()),
    ];
    for (row, (name, answers)) in rows.into_iter().enumerate() {
        let procfs = Procfs::new();
        procfs.write("1/status", "Tgid:\t1\n");
        procfs.write("self/mountinfo", "");
        fs::create_dir(procfs.path("1/fd")).unwrap();
        let table = procfs.table();
        assert!(answers(&table, FIRST_PID + 1), "row {row}");
        procfs.spoil(name);
        assert!(!answers(&table, FIRST_PID + 1), "row {row}");
    }
}

#[tokio::test]
async fn a_cgroup_that_cannot_be_read_is_an_error() {
    let procfs = Procfs::new();
    let mut tracking = procfs.tracking();
    tracking.catch_up(None).await;
    procfs.spoil("1/cgroup");
    tracking.name_cgroups().unwrap_err();
    procfs.write("1/cgroup", "0::/a\n");
    tracking.name_cgroups().unwrap();
    assert_eq!(tracking.index.under_cgroup("/a").count(), 1);
}

fn has_surroundings(table: &Table, pid: u32) -> bool {
    let (peer, _) = std::os::unix::net::UnixStream::pair().unwrap();
    table
        .surroundings(std::os::fd::AsFd::as_fd(&peer), pid)
        .is_ok()
}
