//! Loads the probe object, and attaches it in place of whatever was attached before.

use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use aya::maps::MapData;
use aya::programs::links::FdLink;
use aya::programs::{BtfTracePoint, Program, ProgramError, RawTracePoint};
use aya::util::KernelVersion;
use aya::{Btf, Ebpf, EbpfLoader, Endianness};

use super::accounts::{self, Accounts};
use super::editor::Editor;
use super::maps::{self, Maps};
use super::ring::Ring;
use super::runs::RunCounts;
use super::sys::Map;
use super::{Limits, offsets, pins, support, sys};
use tracker_common::{COPIES, Hook, MadeUp, NOTE_PAGES, Rules, Settings, slot};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../probes/probes.o");

/// Exit comes first, so that no entry is made that nothing would delete.
const PROBES: [Probe; 9] = [
    Probe("on_exit", "sched_process_exit", Some(Hook::Exit)),
    Probe("on_exec", "sched_process_exec", Some(Hook::Exec)),
    Probe("on_fork", "sched_process_fork", Some(Hook::Fork)),
    LAUNCH,
    NEST,
    SIGNAL,
    Probe("on_free", "sched_process_free", None),
    // It runs with interrupts off, so it is never skipped.
    Probe("on_migrate", "cgroup_attach_task", None),
    Probe("on_rename", "task_rename", None),
];
const LAUNCH: Probe = Probe("on_launch", "sched_process_exec", None);
/// Only a daemon needs these two, so `run` does without.
const SIGNAL: Probe = Probe("on_signal", "signal_generate", None);
const NEST: Probe = Probe("on_nest", "sched_process_fork", None);
/// A user may hold this part of the map of marks.
const SHARE_PER_USER: u32 = 8;

/// A program's name, its tracepoint, and which lineage hook that is.
#[derive(Clone, Copy)]
struct Probe(&'static str, &'static str, Option<Hook>);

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
            Self(name, _, Some(_)) => (0..copies).map(|copy| format!("{name}_{copy}")).collect(),
            Self(name, _, None) => vec![name.into()],
        }
    }
}

pub type Diagnostics = aya_log::EbpfLogger<&'static dyn log::Log>;

/// The attached programs. Dropping them detaches them, unless they are pinned.
pub struct Programs {
    pub counts: RunCounts,
    pub editor: Editor,
    pub accounts: Accounts,
    _links: Vec<FdLink>,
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
    copies: u32,
    only_descendants: bool,
    rules: RuleSlots,
    made_up: Map<u32, MadeUp>,
    editor: Editor,
    accounts: Accounts,
    pub maps: Maps,
    pub ring: Ring,
}

/// `generation` is where the maps are pinned, or are to be.
pub fn load(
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
    let mut object = loader.load(OBJECT).context("the kernel refused the maps")?;
    let btf = Btf::parse(&btf, Endianness::default())?;
    for probe @ Probe(_, hook, _) in Probe::all(only_descendants) {
        for name in probe.programs(copies) {
            program::<BtfTracePoint>(&mut object, &name)?
                .load(hook, &btf)
                .map_err(|error| refusal(hook, error))?;
        }
    }
    let editor = program::<RawTracePoint>(&mut object, "edit")?;
    editor.load().map_err(|error| refusal("the maps", error))?;
    let editor = editor.fd()?.as_fd().try_clone_to_owned()?;
    let mut take = |name: &str| -> Result<MapData> {
        use aya::maps::Map::{Array, HashMap, RingBuf};
        match object.take_map(name) {
            Some(Array(data) | HashMap(data) | RingBuf(data)) => Ok(data),
            _ => Err(anyhow!("the probe object has no map {name}")),
        }
    };
    let slots = RuleSlots {
        slots: Map::new(take("RULES")?)?,
        active: Map::new(take("ACTIVE_RULES")?)?,
    };
    slots.activate(rules)?;
    Ok(Loaded {
        ring: Ring::new(take("EVENTS")?)?,
        made_up: Map::new(take("MADE_UP")?)?,
        editor: Editor {
            program: editor,
            request: Map::new(take("EDIT")?)?,
        },
        accounts: Accounts::new(&mut take)?,
        maps: Maps::new(take, limits)?,
        rules: slots,
        copies,
        only_descendants,
        object,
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
        for probe @ Probe(_, hook, lineage) in Probe::all(self.only_descendants) {
            let (mut older, pin) = (Vec::new(), probe.pin_name());
            if let Some(generation) = generation {
                for kind in ["standby", "link", "program", "made-up"] {
                    older.extend(pins::named(generation, &format!("{kind}-{pin}-"))?);
                }
            }
            for (copy, name) in probe.programs(self.copies).iter().enumerate() {
                let program = program::<BtfTracePoint>(&mut self.object, name)?;
                let link = program
                    .attach()
                    .with_context(|| format!("cannot attach to {hook}"))?;
                let mut link = FdLink::from(program.take_link(link)?);
                let counted = lineage.filter(|_| copy == 0);
                if let Some(generation) = generation {
                    let id = program.info()?.id();
                    let path = |kind| generation.join(format!("{kind}-{pin}-{id}"));
                    if counted.is_some() {
                        self.made_up.pin(&path("made-up"))?;
                        program.pin(path("program"))?;
                    }
                    link = link
                        .pin(path(if copy == 0 { "link" } else { "standby" }))?
                        .into();
                }
                links.push(link);
                if let Some(hook) = counted {
                    first_programs.push((hook, program.fd()?.as_fd().try_clone_to_owned()?));
                }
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
    for Probe(_, hook, lineage) in PROBES {
        let Some(lineage) = lineage else { continue };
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

fn program<'a, T>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(object
        .program_mut(name)
        .with_context(|| format!("the probe object has no {name}"))?
        .try_into()?)
}

/// One line, where the verifier's log has thousands.
fn refusal(hook: &str, error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError {
        io_error,
        verifier_log,
    } = error
    else {
        return anyhow::Error::from(error).context(format!("cannot load the probe on {hook}"));
    };
    let log = verifier_log.to_string();
    tracing::debug!("the verifier's log:\n{log}");
    let summary = |line: &&str| {
        ["processed ", "verification time", "stack depth"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let reason = log
        .lines()
        .rfind(|line| !line.is_empty() && !summary(line))
        .map_or_else(|| io_error.to_string(), String::from);
    anyhow!(
        "the kernel refused the probe on {hook} ({reason}): the probes need Linux 5.17 or later, not locked down"
    )
}
