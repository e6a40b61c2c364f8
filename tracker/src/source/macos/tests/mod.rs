//! The table over a made-up kernel, whose records are written at the offsets that a C compiler
//! gives for xnu's headers.

mod ties;

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::io::Errno;
use rustix::process::Signal;

use super::Kernel;
use super::decode::{Arguments, Timebase};
use super::table::Table;
use super::usage::Listeners;
use crate::config::Marker;
use crate::config::Markers;
use crate::source::{Credentials, Depth, Environment, Usage};
use tracker_common::ProcessId;

const PID: u32 = 77;
/// 3,000,003 ticks of Apple silicon.
const ID: ProcessId = ProcessId::new(PID, 125_000_125);
const LAUNCHDS_VERSION: u32 = 7;
const STACK: &[u8] = b"\x02\0\0\0/bin/x\0\0x\0JOB=argument\0SECRET=1\0JOB=a\0\0\0ptr_munge=\0";

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Running,
    /// `posix_spawn` has not given it a stack yet.
    Spawning,
    Exiting,
    Zombie,
    Gone,
    /// A process that started one tick later has the pid.
    Replaced,
    AnotherUsers,
    AnotherUsersZombie,
    OutOfMemory,
    CutShort,
    /// One of Apple's programs, with its parent's pid and the version of its parent by birth.
    Restricted(u32, u32),
}
use State::*;

/// One process, which is in one state for some calls and in another from then on.
struct Fake {
    states: (State, State),
    calls_before_change: Cell<u32>,
    signalled: RefCell<Vec<State>>,
    calls: Cell<u32>,
    /// The one call that runs out of memory.
    failing_call: Option<u32>,
}

impl Fake {
    fn changing(from: State, calls: u32, to: State) -> Self {
        Self {
            states: (from, to),
            calls_before_change: calls.into(),
            signalled: RefCell::default(),
            calls: 0.into(),
            failing_call: None,
        }
    }

    fn always(state: State) -> Self {
        Self::changing(state, 0, state)
    }

    fn call(&self) -> Result<State, Errno> {
        if self.failing_call == Some(self.calls.replace(self.calls.get() + 1)) {
            return Err(Errno::NOMEM);
        }
        let left = self.calls_before_change.get();
        self.calls_before_change.set(left.saturating_sub(1));
        match if left > 0 {
            self.states.0
        } else {
            self.states.1
        } {
            Gone => Err(Errno::SRCH),
            OutOfMemory => Err(Errno::NOMEM),
            state => Ok(state),
        }
    }
}

/// A record whose other bytes are all set, so that a read at a wrong offset shows.
fn record(size: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0xee; size];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

fn words(words: &[u32]) -> &[u8] {
    bytemuck::cast_slice(words)
}

impl Kernel for &Fake {
    fn list_pids(&self) -> Result<Vec<u8>, Errno> {
        self.call().map(|_| words(&[PID, 1, 0]).into())
    }

    fn process_info(&self, _: u32, flavor: i32, bytes: usize) -> Result<Vec<u8>, Errno> {
        let state = self.call()?;
        let (status, flags) = match state {
            Exiting => (2, 0x4014),
            Zombie | AnotherUsersZombie => (5, 0x4014),
            Spawning => (1, 0x10),
            _ => (2, 0x4010),
        };
        let (parent, first_parent) = match state {
            Restricted(parent, first_parent) => (parent, first_parent),
            _ => (70, 0),
        };
        let answer = match flavor {
            _ if state == CutShort => vec![0; 8],
            1 => words(&[0, 1, 1, 6, 5, 6, 6, 2, 7, 2, 8, 2, 9, 2]).into(),
            3 => record(
                136,
                &[
                    (108, words(&[16 << 24 | 3])),
                    (120, words(&[1_700_000_000, 0, 250_000, 0])),
                ],
            ),
            9 => record(2352, &[(152, b"/work\0")]),
            17 => record(56, &[(32, words(&[LAUNCHDS_VERSION, first_parent]))]),
            4 => record(96, &[(88, words(&[0]))]),
            13 => record(
                64,
                &[
                    (4, words(&[parent])),
                    (12, words(&[status])),
                    (16, b"x\0"),
                    (32, words(&[flags])),
                    (44, words(&[501])),
                    (52, words(&[502])),
                ],
            ),
            _ => return Err(Errno::INVAL),
        };
        (answer.len() <= bytes)
            .then_some(answer)
            .ok_or(Errno::NOMEM)
    }

    /// Descriptor 1 writes to the pipe that descriptor 5 reads. Of the sockets, 6 listens on TCP
    /// and 8 on UDP, while 7 and 9 are connected.
    fn file_info(&self, _: u32, fd: i32, flavor: i32, _: usize) -> Result<Vec<u8>, Errno> {
        self.call()?;
        let pipe = |flags, own, peer| {
            record(
                184,
                &[(0, words(&[flags])), (160, words(&[own, 0, peer, 0]))],
            )
        };
        let socket = |protocol, kind, foreign: u16, local: u16, tcp_state| {
            let ports = [foreign.to_be().into(), local.to_be().into()];
            let (protocol, kind, tcp_state) = ([protocol], [kind], [tcp_state]);
            let fields = [
                (180, words(&protocol)),
                (256, words(&kind)),
                (264, words(&ports)),
                (344, words(&tcp_state)),
            ];
            record(792, &fields)
        };
        match (flavor, fd) {
            (3, 6) => Ok(socket(6, 2, 0, 3000, 1)),
            (3, 7) => Ok(socket(6, 2, 443, 50_000, 4)),
            (3, 8) => Ok(socket(17, 1, 0, 5353, 0)),
            (3, 9) => Ok(socket(17, 1, 53, 50_001, 0)),
            (6, 1) => Ok(pipe(2, 11, 10)),
            (6, 5) => Ok(pipe(1, 10, 11)),
            _ => Err(Errno::BADF),
        }
    }

    fn resource_usage(&self, _: u32) -> Result<Vec<u8>, Errno> {
        let start = match self.call()? {
            AnotherUsers | AnotherUsersZombie => return Err(Errno::PERM),
            Replaced => 3_000_004,
            _ => 3_000_003,
        };
        let (times, sizes) = ([24_000_000, 0, 12_000_000, 0], [4096, 0, 12_288, 0]);
        let start = [start, 0];
        let fields = [
            (16, words(&times)),
            (64, words(&sizes)),
            (80, words(&start)),
        ];
        Ok(record(96, &fields))
    }

    fn arguments(&self, _: u32) -> Result<Vec<u8>, Errno> {
        match self.call() {
            Ok(Running | Replaced) => Ok(STACK.into()),
            Ok(Restricted(..)) => Ok(STACK[..27].into()),
            Ok(CutShort) => Ok(STACK[..3].into()),
            Err(Errno::NOMEM) => Err(Errno::NOMEM),
            _ => Err(Errno::INVAL),
        }
    }

    fn executable(&self, _: u32) -> Result<Vec<u8>, Errno> {
        self.call().map(|_| b"/bin/x".into())
    }

    fn kill(&self, _: u32, _: Signal) -> Result<(), Errno> {
        self.signalled.borrow_mut().push(self.call()?);
        Ok(())
    }

    fn timebase(&self) -> Timebase {
        Timebase(125, 3)
    }

    fn is_translated(&self) -> Result<bool, Errno> {
        self.call().map(|_| false)
    }
}

#[test]
fn observations() {
    // The third call reads the environment.
    for (from, calls, to, expected) in [
        (Running, 0, Running, "JOB=a"),
        (Spawning, 9, Running, "JOB=a"),
        (Spawning, 0, Spawning, "Stuck"),
        (Exiting, 0, Exiting, "ending"),
        (Running, 2, Exiting, "ending"),
        (Zombie, 0, Zombie, "NotFound"),
        (Running, 1, Gone, "NotFound"),
        (Running, 2, Gone, "NotFound"),
        (Running, 2, Zombie, "NotFound"),
        (Running, 1, Replaced, "NotFound"),
        (Running, 2, Replaced, "NotFound"),
        (Running, 3, Replaced, "NotFound"),
        (AnotherUsers, 0, AnotherUsers, "PermissionDenied"),
        (Running, 2, AnotherUsers, "PermissionDenied"),
        (AnotherUsersZombie, 0, AnotherUsersZombie, "NotFound"),
        (Running, 2, OutOfMemory, "Other"),
        (Running, 1, CutShort, "InvalidData"),
        (Running, 2, CutShort, "InvalidData"),
    ] {
        let markers = Markers::new(&[Marker::plain("JOB")], [1, 1]).unwrap();
        let found =
            match Table(&Fake::changing(from, calls, to)).observe(PID, Depth::Full, &markers) {
                Err(error) => format!("{:?}", error.kind()),
                Ok(seen) => {
                    assert_eq!((seen.id, seen.ppid, seen.uid), (ID, 70, 501));
                    match seen.environment {
                        _ if seen.ending => "ending".into(),
                        Environment::Entries(entries) => {
                            String::from_utf8(entries.concat()).unwrap()
                        }
                        other => format!("{other:?}"),
                    }
                }
            };
        assert_eq!(found, expected, "{from:?}, and {to:?} after {calls} calls");
    }
}

#[test]
fn a_withheld_environment_is_not_an_empty_one() {
    let markers = Markers::new(&[Marker::plain("JOB")], [1, 1]).unwrap();
    for (parent, first_parent, expected) in [
        (70, 900, false),
        (1, LAUNCHDS_VERSION, false),
        (1, 900, true),
        (1, 0, true),
    ] {
        let kernel = Fake::always(Restricted(parent, first_parent));
        let seen = Table(&kernel).observe(PID, Depth::Full, &markers).unwrap();
        assert!(seen.environment.is_unread());
        assert!(
            matches!(seen.environment, Environment::Withheld { is_orphan } if is_orphan == expected),
            "{seen:?}"
        );
    }
    let emptied = Arguments::parse(b"\x01\0\0\0/bin/x\0\0x\0\0\0ptr_munge=\0").unwrap();
    assert!(!emptied.is_environment_withheld());
}

#[test]
fn a_signal_goes_only_to_the_process_that_was_opened() {
    for (to, expected, ended) in [
        (Running, Ok(true), false),
        (Exiting, Ok(true), false),
        (Zombie, Ok(false), true),
        (Gone, Ok(false), true),
        (Replaced, Ok(false), true),
        (AnotherUsers, Err(ErrorKind::PermissionDenied), false),
        (OutOfMemory, Err(ErrorKind::Other), false),
    ] {
        let fake = Fake::changing(Running, u32::MAX, to);
        let handle = Table(&fake).handle(PID).unwrap().unwrap();
        fake.calls_before_change.set(0);
        let sent = handle.signal(Signal::TERM).map_err(|error| error.kind());
        assert_eq!((sent, handle.has_ended()), (expected, ended), "{to:?}");
        assert_eq!(fake.signalled.take().len(), usize::from(sent == Ok(true)));
        assert_eq!(Table(&fake).hides(PID), sent.is_err());
        assert_eq!(
            Table(&fake).is_closing(ID).ok(),
            sent.ok().map(|_| to == Exiting)
        );
    }
}

#[test]
fn facts() {
    let fake = Fake::always(Running);
    let table = Table(&fake);
    assert_eq!(table.pids().unwrap(), [PID, 1]);
    let (id, details) = table.details(PID, Depth::Full).unwrap();
    assert_eq!((id, details.comm.bytes()), (ID, &b"x"[..]));
    assert_eq!(details.argv(), [&b"x"[..], b"JOB=argument"]);
    assert_eq!(details.executable.as_deref(), Some(&b"/bin/x"[..]));
    assert_eq!(details.directory.as_deref(), Some(&b"/work"[..]));
    assert_eq!(details.terminal.unwrap().bytes(), b"ttys003");
    let started = SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_250);
    assert_eq!(details.started, Some(started));
    let (real, saved) = (501, 502);
    assert_eq!(
        table.credentials(PID).unwrap(),
        Credentials::new(real, saved)
    );
    let phase = table.phase(PID).unwrap();
    assert!(phase.execed && !phase.busy);
    assert_eq!(Table(&Fake::always(AnotherUsers)).parent(PID).unwrap(), 70);
}

#[test]
fn usage_and_ports() {
    let kernel = Fake::always(Running);
    let usage = Usage {
        rss_bytes: 4096,
        swap_bytes: 8192,
        cpu_ms: 1500,
        ..Usage::default()
    };
    assert_eq!(Table(&kernel).usage(PID).unwrap(), (ID, usage));
    let ports = Table(&kernel).ports(PID, &Listeners::default());
    assert_eq!(ports.unwrap(), (ID, vec![3000, 5353]));
    let is_tcp = |port| Table(&kernel).is_tcp_port(PID, port).unwrap();
    assert_eq!([3000, 5353].map(is_tcp), [true, false]);
}

#[test]
fn a_failure_at_any_call_fails_the_read() {
    let reads: [fn(Table<&Fake>) -> bool; 9] = [
        |table| table.check().is_ok(),
        |table| table.details(PID, Depth::Full).is_ok(),
        |table| table.output_pipes(PID).is_ok(),
        |table| table.input_pipes(PID, true).is_ok(),
        |table| table.ports(PID, &Listeners::default()).is_ok(),
        |table| table.open_files(PID).is_ok(),
        |table| table.traces(PID).is_ok(),
        |table| table.usage(PID).is_ok(),
        |table| table.presence(ID).is_ok(),
    ];
    for (row, read) in reads.into_iter().enumerate() {
        let healthy = Fake::always(Running);
        assert!(read(Table(&healthy)));
        for call in 0..healthy.calls.get() {
            let fake = Fake {
                failing_call: Some(call),
                ..Fake::always(Running)
            };
            assert!(!read(Table(&fake)), "read {row}, call {call}");
        }
    }
}

#[test]
fn a_pipe_is_read_only_at_its_other_end() {
    let fake = Fake::always(Running);
    let table = Table(&fake);
    assert_eq!(table.output_pipes(PID).unwrap(), [10]);
    assert_eq!(table.input_pipes(PID, true).unwrap(), [10]);
    assert!(table.input_pipes(PID, false).unwrap().is_empty());
}

#[test]
fn arguments_end_where_the_environment_begins() {
    for (count, strings, expected) in [
        (1_i32, "/a||||||a|A=1|", Some(("a|", "A=1|"))),
        (1, "/bin/ab|a|A=1|", Some(("a|", "A=1|"))),
        (1, "/bin/abc||||||||a|A=1|", Some(("a|", "A=1|"))),
        (2, "/bin/ab|||A=1|", Some(("||", "A=1|"))),
        (0, "/bin/ab|A=1|", Some(("", "A=1|"))),
        // An Apple program, and one that has written over its strings.
        (2, "/bin/ab|a|A=1|", Some(("a|A=1|", ""))),
        (3, "/bin/ab|title", Some(("title", ""))),
        (1, "/a|", Some(("", ""))),
        (1, "/a", None),
        (-1, "/bin/ab|a|", None),
    ] {
        let nul = |text: &str| text.replace('|', "\0");
        let bytes = [&count.to_ne_bytes(), nul(strings).as_bytes()].concat();
        let expected = expected.map(|(command, environment)| (nul(command), nul(environment)));
        let expected = expected.as_ref().map(|(command, environment)| Arguments {
            command: command.as_bytes(),
            environment: environment.as_bytes(),
        });
        assert_eq!(Arguments::parse(&bytes), expected, "{strings}");
    }
}

#[test]
fn ticks_convert_without_overflow() {
    let century = 100 * 365 * 86_400;
    assert_eq!(
        Timebase(125, 3).nanos(century * 24_000_000),
        century * 1_000_000_000
    );
    assert_eq!(Timebase(125, 3).nanos(u64::MAX), u64::MAX);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_arguments_and_environment_come_back_apart(
        path in "[a-z/]{1,20}",
        command in "([A=a]{0,3}\0){0,5}",
        environment in "([A=a]{0,3}\0){0,5}",
    ) {
        let mut bytes = (command.matches('\0').count() as i32).to_ne_bytes().to_vec();
        bytes.extend(path.bytes().chain([0]));
        while !("executable_path=".len() + bytes.len() - 4).is_multiple_of(8) {
            bytes.push(0);
        }
        bytes.extend(command.bytes().chain(environment.bytes()));
        let (command, environment) = (command.as_bytes(), environment.as_bytes());
        prop_assert_eq!(Arguments::parse(&bytes), Some(Arguments { command, environment }));
    }
}
