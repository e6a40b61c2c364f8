//! The simulated host as the driver sees it. Time passes, and the world goes on, in every call.

use std::cell::RefCell;
use std::hash::Hash;
use std::io;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tracker_common::ProcessId;

use super::feed::Feed;
use super::judge::Judge;
use super::world::{Proc, REAPER, World};
use crate::classify::server::Server;
use crate::engine::{Host, locked};
use crate::index::Comm;
use crate::model::{
    BootTime, Credentials, Details, Namespaces, Network, OpenFiles, OpenSocket, Phase, Pipe,
    PipeEnd, Reading, TcpSocket,
};
use crate::reap::{Evidence, Program, Protection, Questions, Reap, Signal, View};

pub const SERVER: &str = "server";
static SHARED: LazyLock<Arc<Server>> =
    LazyLock::new(|| toml::from_str(&format!("name = {SERVER:?}")).unwrap());
const CALLERS_PIPE: u64 = 7;

pub struct SimulatedHost {
    pub world: RefCell<World>,
    pub feed: Feed,
    /// The reap that is running, which other callers may join.
    pub running: Option<(Arc<Mutex<Reap>>, Judge)>,
    /// The process whose output goes to the pipe.
    pub writer: Option<ProcessId>,
    pub signals: RefCell<Vec<(BootTime, ProcessId, Signal)>>,
}

impl SimulatedHost {
    /// Mostly a moment, and under faults now and then as long as a read may hang.
    fn delay(&mut self) {
        let world = self.world.get_mut();
        let is_slow = world.chance(self.feed.faults) && world.chance(10);
        let time = world.up_to(Duration::from_micros(if is_slow { 2_000_000 } else { 500 }));
        self.wait(time + Duration::from_micros(20));
    }

    /// Others drain the ring meanwhile, and may join the reap.
    pub fn wait(&mut self, time: Duration) {
        let world = self.world.get_mut();
        world.pass(time);
        if world.chance(50) {
            self.feed.drain(world);
        }
        if let Some((reap, judge)) = &mut self.running
            && !world.has_subreaper
            && world.chance(2)
            && world.spend()
            && let Some(pid) = world.pick(|_| true)
        {
            judge.protected.push(world.live[&pid].id);
            locked(reap).join(Protection::of([self.feed.id_of(&world.live[&pid])]));
        }
    }

    fn answer<K: Copy + Ord + Hash, V>(
        &mut self,
        questions: &mut Questions<K, V>,
        read: impl Fn(&World, K) -> Option<V>,
    ) {
        let mut keys = questions.take_open();
        keys.sort_unstable();
        let world = self.world.get_mut();
        for key in keys {
            let reading = match world.chance(self.feed.faults) {
                true => Reading::Unreadable("Too many open files".into()),
                false => read(world, key).map_or(Reading::Absent, Reading::Known),
            };
            questions.answer(key, reading);
        }
    }

    fn note_known_owners(&mut self, is_whole: bool) {
        if let Some((_, judge)) = self.running.as_mut().filter(|_| is_whole) {
            let owners = self.world.get_mut().running().filter(|one| one.is_owner);
            judge.known_owners = owners.map(|owner| owner.id).collect();
        }
    }
}

fn credentials_of(process: &Proc) -> Credentials {
    Credentials::new(process.uid, process.uid)
}

/// A process's socket, and the pipe that it reads, are numbered by its birth.
fn files_of(process: &Proc) -> OpenFiles {
    let end = |fd, reader: ProcessId| PipeEnd {
        fd,
        pipe: Pipe::Fifo {
            device: 0,
            inode: reader.start,
        },
        reads: fd == 0,
    };
    let (fd, inode) = (3, process.id.start);
    OpenFiles {
        network: 1,
        locks: Vec::new(),
        sockets: Vec::from_iter(process.is_in_use.then_some(OpenSocket { fd, inode })),
        pipes: Vec::from_iter(
            process
                .reader
                .map(|id| end(1, id))
                .into_iter()
                .chain([end(0, process.id)]),
        ),
    }
}

fn network_of(world: &World) -> Network {
    let sockets = world
        .running()
        .filter(|one| one.is_in_use)
        .flat_map(|server| {
            let listener = TcpSocket {
                inode: server.id.start,
                uid: server.uid,
                local: ([192, 0, 2, 1], server.id.pid as u16).into(),
                remote: None,
            };
            let (inode, remote) = (0, Some(([192, 0, 2, 2], 5000).into()));
            [
                listener,
                TcpSocket {
                    inode,
                    remote,
                    ..listener
                },
            ]
        });
    Network::new(&[], &Vec::from_iter(sockets))
}

impl Host for SimulatedHost {
    /// The very process, as with a pidfd.
    type Handle = ProcessId;

    async fn with_view<T>(&mut self, look: impl FnOnce(&Self, &View) -> T) -> T {
        let view = View {
            index: &self.feed.index,
            now: self.world.borrow().now,
            as_of: self.feed.read_at,
            followed_since: self.feed.followed_since,
            follows_host: true,
            gaps: &self.feed.gaps,
            closing: &self.feed.closing,
            own_pid: REAPER,
        };
        look(self, &view)
    }

    async fn catch_up(&mut self, time: BootTime) {
        let wait = time.since(self.world.get_mut().now);
        self.wait(wait);
        self.delay();
        let world = self.world.get_mut();
        self.feed.catch_up(world);
        (self.feed.closing).retain(|process| world.get(process.id).is_some());
        if let Some((_, judge)) = &mut self.running {
            judge.look(world);
        }
        self.note_known_owners(true);
    }

    async fn read(&mut self, evidence: &mut Evidence) {
        self.delay();
        let (writer, has_events) = (self.writer, self.feed.followed_since.is_some());
        let hung = self.world.get_mut().chance(self.feed.faults);
        self.answer(&mut evidence.programs, |world, id| {
            let is_server = world.get(id)?.server_since.is_some() && !hung;
            let comm = Comm::new(if is_server { SERVER } else { "sim" }.as_bytes());
            let details = Details {
                comm,
                ..Details::default()
            };
            let server = is_server.then(|| SHARED.clone());
            Some(Program {
                details,
                hung,
                server,
            })
        });
        self.answer(&mut evidence.is_assistant, |world, id| {
            world.get(id).map(|_| false)
        });
        self.answer(&mut evidence.phases, |world, id| {
            let execed = world.get(id)?.execs > 0;
            Some(Phase {
                execed,
                busy: id.pid % 8 == 0,
            })
        });
        self.answer(&mut evidence.credentials, |world, id| {
            world.get(id).map(credentials_of)
        });
        self.answer(&mut evidence.parents, |world, id| Some(world.get(id)?.ppid));
        self.answer(&mut evidence.groups, |world, id| Some(world.get(id)?.group));
        self.answer(&mut evidence.group_exists, |world, pgid| {
            Some(world.live.values().any(|one| one.group == pgid))
        });
        self.answer(&mut evidence.output_pipes, |world, id| {
            let writes = Some(world.get(id)?.id) == writer;
            Some(Vec::from_iter(writes.then_some(CALLERS_PIPE)))
        });
        self.answer(&mut evidence.input_pipes, |world, (id, _)| {
            Some(Vec::from_iter(
                world.get(id)?.reads_caller.then_some(CALLERS_PIPE),
            ))
        });
        self.answer(&mut evidence.files, |world, id| {
            Some(Some(
                files_of(world.get(id).filter(|one| one.runs())?).into(),
            ))
        });
        self.answer(&mut evidence.networks, |world, _| {
            Some(network_of(world).into())
        });
        self.answer(&mut evidence.namespaces, |world, id| {
            world.get(id).map(|_| Namespaces::default())
        });
        self.answer(&mut evidence.runs, |world, id| {
            Some(world.get(id).is_some())
        });
        self.answer(&mut evidence.lingers, |world, id| {
            Some(
                world
                    .get(id)
                    .is_some_and(|found| !has_events || !found.runs()),
            )
        });
        self.answer(&mut evidence.has_children, |world, ()| {
            Some(world.live.values().any(|one| one.ppid == REAPER))
        });
    }

    fn open(&self, id: ProcessId) -> io::Result<Option<ProcessId>> {
        let world = &mut *self.world.borrow_mut();
        if world.chance(self.feed.faults) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        // The worst moment for a pid to be used again.
        if world.get(id).is_some_and(Proc::runs) && world.chance(10) && world.spend() {
            world.reuse_pid(id.pid);
        }
        Ok(world.live.get(&id.pid).map(|found| found.id))
    }

    async fn refresh(&mut self, ids: &[ProcessId]) -> Vec<u32> {
        self.delay();
        let unread = self.feed.refresh(ids, self.world.get_mut());
        self.note_known_owners(self.feed.followed_since.is_some() && !self.feed.is_damaged);
        unread
    }

    fn credentials(&self, id: ProcessId) -> Reading<Credentials> {
        let world = &mut *self.world.borrow_mut();
        if world.chance(self.feed.faults) {
            return Reading::Unreadable("Too many open files".into());
        }
        let found = world.live.get(&id.pid).map(credentials_of);
        found.map_or(Reading::Absent, Reading::Known)
    }

    fn send(&self, handle: &ProcessId, signal: Signal) -> io::Result<bool> {
        let world = &mut *self.world.borrow_mut();
        if world.chance(self.feed.faults) {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        let Some(process) = world.live.get(&handle.pid).filter(|now| now.id == *handle) else {
            return Ok(false);
        };
        // A signal does nothing to a process that has exited.
        if process.runs() {
            let (_, judge) = self.running.as_ref().expect("only a reap signals");
            judge.signal(process, signal, world, &self.feed);
            world.deliver(handle.pid, signal);
        }
        self.signals.borrow_mut().push((world.now, *handle, signal));
        Ok(true)
    }
}
