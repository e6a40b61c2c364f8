//! The orphans that a launcher may have lost. Where it cannot be a subreaper, only its marker leads
//! to one of those, and macOS withholds the environment of its own programs.

use super::Readings;
use crate::model::Doubt;
use crate::source::{Environment, Gap, Observation};

/// Names one that may be of the job, since it is the launcher's user's and is no older.
pub fn orphan_of(launcher: u32, readings: &Readings) -> Option<Gap> {
    let launcher = readings.seen.get(&launcher)?;
    let may_be_a_member = |seen: &&Observation| {
        matches!(seen.environment, Environment::Withheld { is_orphan: true })
            && seen.uid == launcher.uid
            && seen.id.start >= launcher.id.start
    };
    let suspects = readings.seen.values().filter(may_be_a_member);
    Some(Gap {
        uid: Some(launcher.uid),
        doubt: Doubt::WithheldOrphan(suspects.map(|seen| seen.id).min()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use tracker_common::ProcessId;

    #[test]
    fn only_a_younger_orphan_of_the_same_user_is_a_doubt() {
        let observation = |pid, start, uid, environment| Observation {
            id: ProcessId::new(pid, start),
            ppid: 1,
            uid,
            comm: Default::default(),
            kernel_thread: false,
            ending: false,
            has_execed: true,
            image: None,
            environment,
        };
        let (withheld, read) = (
            |is_orphan| Environment::Withheld { is_orphan },
            Environment::Entries(Vec::new()),
        );
        for (start, uid, environment, is_a_doubt) in [
            (200, 501, withheld(true), true),
            (50, 501, withheld(true), false),
            (200, 502, withheld(true), false),
            (200, 501, withheld(false), false),
            (200, 501, read.clone(), false),
        ] {
            let (mut readings, other) =
                (Readings::default(), observation(8, start, uid, environment));
            let expected = is_a_doubt.then_some(Doubt::WithheldOrphan(other.id));
            readings.add(7, Ok(observation(7, 100, 501, read.clone())));
            readings.add(8, Ok(other));
            assert_eq!(orphan_of(7, &readings).map(|gap| gap.doubt), expected);
        }
    }
}
