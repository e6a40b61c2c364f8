//! Loads the probe object, and attaches it in place of whatever was attached before.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use aya::maps::MapData;
use aya::programs::{BtfTracePoint, Program};
use aya::util::KernelVersion;
use aya::{Btf, Ebpf, EbpfLoader, Endianness};

use self::Role::{Informs, Lineage, Needed};
use super::accounts::{self, Accounts};
use super::editor::Editor;
use super::fairness::Fairness;
use super::lockdown::{self, Unaltered};
use super::maps::{self, Maps};
use super::object::{LiftedMemoryLimit, Object};
use super::ring::Ring;
use super::runs::RunCounts;
use super::support::Unmet;
use super::sys::Map;
use super::{Limits, offsets, pins, refusal, support, sys};
use tracker_common::{COPIES, Hook, MadeUp, NOTE_PAGES, Rules, Settings, slot};

/// Exit comes first, so that no entry is made that nothing would delete.
const PROBES: [Probe; 9] = [
    Probe("on_exit", "sched_process_exit", Lineage(Hook::Exit)),
    Probe("on_exec", "sched_process_exec", Lineage(Hook::Exec)),
    Probe("on_fork", "sched_process_fork", Lineage(Hook::Fork)),
    LAUNCH,
    NEST,
    SIGNAL,
    Probe(
        "on_free",
        "sched_process_free",
        Informs("the last of what a process uses"),
    ),
    // It runs with interrupts off, so it is never skipped.
    Probe("on_migrate", "cgroup_attach_task", Needed),
    Probe(
        "on_rename",
        "task_rename",
        Informs("changes of a process's name"),
    ),
];
const LAUNCH: Probe = Probe(
    "on_launch",
    "sched_process_exec",
    Informs("the commands of processes that have exited"),
);
/// Only a daemon needs these two, so `run` does without.
const SIGNAL: Probe = Probe(
    "on_signal",
    "signal_generate",
    Informs("the senders of signals"),
);
const NEST: Probe = Probe(
    "on_nest",
    "sched_process_fork",
    Informs("the pids of short-lived processes in containers"),
);
/// A user may hold this part of the map of marks.
const SHARE_PER_USER: u32 = 8;

/// A program's name, its tracepoint, and what it is for.
#[derive(Clone, Copy)]
struct Probe(&'static str, &'static str, Role);

#[derive(Clone, Copy)]
enum Role {
    /// Its every run counts.
    Lineage(Hook),
    Needed,
    /// Of this. No membership depends on it, so it is left out if the kernel refuses it.
    Informs(&'static str),
}

impl Probe {
    fn all(only_descendants: bool) -> impl Iterator<Item = Self> {
        let is_a_daemons = |probe: &Self| [SIGNAL.0, NEST.0].contains(&probe.0);
        (PROBES.into_iter()).filter(move |probe| !(only_descendants && is_a_daemons(probe)))
    }

    /// Whether its tracepoint has a lineage probe too.
    fn is_second(self) -> bool {
        [LAUNCH.0, NEST.0].contains(&self.0)
    }

    /// What its pins are named for, which no other probe's begin with.
    fn pin_name(self) -> &'static str {
        match self.is_second() {
            true => self.0.trim_start_matches("on_"),
            false => self.1,
        }
    }

    /// The names of its programs, the first one first.
    fn programs(self, copies: u32) -> Vec<String> {
        match self {
            Self(name, _, Lineage(_)) => (0..copies).map(|copy| format!("{name}_{copy}")).collect(),
            Self(name, ..) => vec![name.into()],
        }
    }
}

pub type Diagnostics = aya_log::EbpfLogger<&'static dyn log::Log>;

/// The attached programs. Dropping them detaches them, unless they are pinned.
pub struct Programs {
    pub counts: RunCounts,
    pub editor: Editor,
    pub accounts: Accounts,
    pub fairness: Fairness,
    pub dropped: Option<Unmet>,
    _links: Vec<OwnedFd>,
    pub rules: RuleSlots,
    pub diagnostics: Diagnostics,
}

/// The rules belong to the programs and are not pinned: during an upgrade each set has its own.
pub struct RuleSlots {
    slots: Map<u32, Rules>,
    active: Map<u32, u32>,
}

impl RuleSlots {
    /// An exec sees either the old rules or these, never a mixture.
    pub fn activate(&self, rules: &Rules) -> std::io::Result<()> {
        let spare = self.active.only()? ^ 1;
        self.slots.set(spare, rules)?;
        self.active.set(0, &spare)
    }
}

/// The object in the kernel, verified and not yet attached.
pub struct Loaded {
    object: Ebpf,
    /// By name, those that the kernel has taken.
    programs: BTreeMap<String, OwnedFd>,
    copies: u32,
    only_descendants: bool,
    dropped: Option<Unmet>,
    rules: RuleSlots,
    made_up: Map<u32, MadeUp>,
    editor: Editor,
    accounts: Accounts,
    fairness: Fairness,
    pub maps: Maps,
    pub ring: Ring,
}

/// `generation` is where the maps are pinned, or are to be.
pub fn load(
    rules: &Rules,
    limits: Limits,
    only_descendants: bool,
    generation: Option<&Path>,
) -> Result<Loaded, Unmet> {
    let _lifted = LiftedMemoryLimit::new();
    try_load(rules, limits, only_descendants, generation).map_err(refusal::explain)
}

fn try_load(
    rules: &Rules,
    limits: Limits,
    only_descendants: bool,
    generation: Option<&Path>,
) -> Result<Loaded> {
    let btf = std::fs::read(support::BTF).context(support::BTF)?;
    // Older kernels do not preempt a probe. On newer ones that can be switched on at any time.
    let has_standbys =
        KernelVersion::current().map_or(true, |ours| ours >= KernelVersion::new(7, 0, 0));
    let copies = if has_standbys { COPIES } else { 1 };
    let cpus =
        aya::util::nr_cpus().map_err(|(file, error)| anyhow!("cannot read {file}: {error}"))?;
    let settings = Settings {
        offsets: offsets::from_btf(&btf)?,
        records_per_user: records_per_user(limits.marks),
        process_capacity: limits.processes,
        only_descendants: only_descendants.into(),
        has_standbys: has_standbys.into(),
    };
    let mut loader = EbpfLoader::new();
    loader
        .btf(None)
        .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
        .map_max_entries("PROCESSES", limits.processes)
        .map_max_entries("MARKS", limits.marks)
        .map_max_entries("OWNERS", limits.marks)
        .map_max_entries("TOTALS", accounts::capacity(limits))
        .map_max_entries("EVENTS", limits.ring_bytes)
        .map_max_entries("SCRATCH", slot::count(copies))
        .map_max_entries("HOLDS", cpus as u32 * slot::PER_CPU)
        .map_max_entries("NOTES", if has_standbys { NOTE_PAGES } else { 1 })
        .map_max_entries("AYA_LOGS", 16 << 10);
    if let Some(generation) = generation {
        for name in maps::PINNED.into_iter().chain(accounts::PINNED) {
            loader.map_pin_path(name, generation.join(name));
        }
    }
    let bytes = Object::for_this_kernel().bytes();
    let mut object = loader.load(bytes).context("the kernel refused the maps")?;
    let btf = Btf::parse(&btf, Endianness::default())?;
    let unaltered = lockdown::is_in_force()
        .then(|| Unaltered::new(bytes, &object))
        .transpose()?;
    if unaltered.is_none() {
        verify_side_by_side(&mut object, copies, &btf);
    }
    let (mut programs, mut missing) = (BTreeMap::new(), Vec::new());
    for probe @ Probe(_, hook, role) in Probe::all(only_descendants) {
        for name in probe.programs(copies) {
            let loaded = match &unaltered {
                Some(unaltered) => unaltered.load(&name, hook, &btf),
                None => load_program(&mut object, &name, hook, &btf),
            };
            match (
                loaded.with_context(|| format!("the kernel refused the probe on {hook}")),
                role,
            ) {
                (Err(_), Informs(what)) => missing.push(what),
                (loaded, _) => _ = programs.insert(name, loaded?),
            }
        }
    }
    let editor = Editor::load(&mut object)?;
    let mut take = |name: &str| take_map(&mut object, name);
    let slots = RuleSlots {
        slots: Map::new(take("RULES")?)?,
        active: Map::new(take("ACTIVE_RULES")?)?,
    };
    slots.activate(rules)?;
    Ok(Loaded {
        ring: Ring::new(take("EVENTS")?)?,
        made_up: Map::new(take("MADE_UP")?)?,
        editor,
        dropped: refusal::of_dropped(&missing),
        accounts: Accounts::new(&mut take)?,
        fairness: Fairness::new(&mut take)?,
        maps: Maps::new(take, limits)?,
        rules: slots,
        copies,
        only_descendants,
        object,
        programs,
    })
}

pub fn records_per_user(marks: u32) -> u32 {
    // A mark and its owner are two records.
    (2 * marks / SHARE_PER_USER).max(2)
}

impl Loaded {
    /// Attaches each hook's programs, pins them in `generation`, and only then detaches their
    /// predecessors.
    pub fn attach(mut self, generation: Option<&Path>) -> Result<(Programs, Maps, Ring)> {
        let (mut first_programs, mut links) = (Vec::new(), Vec::new());
        for probe @ Probe(_, hook, role) in Probe::all(self.only_descendants) {
            let (mut older, pin) = (Vec::new(), probe.pin_name());
            if let Some(generation) = generation {
                for kind in ["standby", "link", "program", "made-up"] {
                    older.extend(pins::named(generation, &format!("{kind}-{pin}-"))?);
                }
            }
            for (copy, name) in probe.programs(self.copies).iter().enumerate() {
                let Some(program) = self.programs.remove(name) else {
                    continue;
                };
                let link = sys::attach(program.as_fd())
                    .with_context(|| format!("cannot attach to {hook}"))?;
                let counted = match role {
                    Lineage(hook) if copy == 0 => Some(hook),
                    _ => None,
                };
                if let Some(generation) = generation {
                    let id = sys::program_id(program.as_fd())?;
                    let path = |kind| generation.join(format!("{kind}-{pin}-{id}"));
                    let pin_as = |kind, object: &OwnedFd| {
                        sys::pin(object.as_fd(), &path(kind))
                            .with_context(|| format!("cannot pin {}", path(kind).display()))
                    };
                    if counted.is_some() {
                        self.made_up.pin(&path("made-up"))?;
                        pin_as("program", &program)?;
                    }
                    pin_as(if copy == 0 { "link" } else { "standby" }, &link)?;
                }
                links.push(link);
                first_programs.extend(counted.map(|hook| (hook, program)));
            }
            older.iter().try_for_each(std::fs::remove_file)?;
        }
        self.accounts.begin()?;
        let programs = Programs {
            counts: RunCounts {
                first_programs,
                made_up: Some(self.made_up),
            },
            editor: self.editor,
            accounts: self.accounts,
            fairness: self.fairness,
            dropped: self.dropped,
            _links: links,
            rules: self.rules,
            diagnostics: aya_log::EbpfLogger::init(&mut self.object)?,
        };
        Ok((programs, self.maps, self.ring))
    }
}

/// The counts of the programs that earlier daemons pinned.
pub fn pinned_counts(generation: &Path) -> Result<Vec<RunCounts>> {
    let mut counts = Vec::new();
    for Probe(_, hook, role) in PROBES {
        let Lineage(lineage) = role else { continue };
        for path in pins::named(generation, &format!("program-{hook}-"))? {
            let program = sys::open_pin(&path)?;
            let id = path.to_string_lossy();
            let id = id.rsplit('-').next().unwrap_or_default();
            let made_up = pins::map(&generation.join(format!("made-up-{hook}-{id}")))?;
            counts.push(RunCounts {
                first_programs: vec![(lineage, program)],
                made_up: made_up.map(Map::new).transpose()?,
            });
        }
    }
    Ok(counts)
}

/// Verifying the lineage probes is most of a start. Whatever fails here is left to [`load_program`].
fn verify_side_by_side(object: &mut Ebpf, copies: u32, kernels: &Btf) {
    std::thread::scope(|scope| {
        for (name, program) in object.programs_mut() {
            let is_its = |probe: &Probe| probe.programs(copies).iter().any(|own| own == name);
            if let Some(Probe(_, hook, Lineage(_))) = PROBES.into_iter().find(is_its)
                && let Program::BtfTracePoint(program) = program
            {
                let load = move || _ = program.load(hook, kernels);
                let _ = std::thread::Builder::new().spawn_scoped(scope, load);
            }
        }
    });
}

fn load_program(object: &mut Ebpf, name: &str, hook: &str, kernels: &Btf) -> Result<OwnedFd> {
    let program = object
        .program_mut(name)
        .context("there is no such program")?;
    let program: &mut BtfTracePoint = program.try_into()?;
    if program.fd().is_err() {
        program.load(hook, kernels).map_err(refusal::of_program)?;
    }
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}

pub fn take_map(object: &mut Ebpf, name: &str) -> Result<MapData> {
    use aya::maps::Map::{Array, HashMap, RingBuf};
    match object.take_map(name) {
        Some(Array(data) | HashMap(data) | RingBuf(data)) => Ok(data),
        _ => Err(anyhow!("the probe object has no map {name}")),
    }
}
