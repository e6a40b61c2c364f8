//! `jobs.usage`: what one job has used, and whether it is over the caller's limits.

use super::{Caller, Service};
use crate::index::Process;
use crate::model::{Excess, size};
use crate::protocol::{Exceeded, Measurement, RpcError, UsageParams};
use crate::source::SharedTracking;
use crate::source::facts::FRESH;

const MAX_LABEL_BYTES: usize = 120;

impl Service {
    pub async fn usage(
        &self,
        caller: Caller,
        params: UsageParams,
    ) -> Result<Measurement, RpcError> {
        caller.check_uid(params.uid)?;
        let (name, value) = (&params.marker.name, params.marker.value.as_bytes());
        let (tracking, own) = self.engine.index_for(name, value, caller.uid()).await?;
        let mark = caller.resolve_mark(&tracking.index, own, params.uid)?;
        // The caller may carry a mark that is not theirs to list.
        let mark = if caller.owns(mark) { mark } else { own };
        let shared = SharedTracking::of(&tracking);
        drop(tracking);
        let job = (mark, caller.rights.sandbox);
        let sample = (self.engine.sample_against(&shared, job, params.limits)).await;
        let largest = sample.members.iter().max_by_key(|(_, bytes)| bytes);
        let exceeded = match sample.exceeds(params.limits).zip(largest) {
            Some((excess, largest)) => Some(self.exceeded(caller, excess, largest).await),
            None => None,
        };
        Ok(Measurement {
            usage: sample.usage,
            memory_bytes: sample.memory_bytes(),
            processes: sample.members.len(),
            exceeded,
        })
    }

    async fn exceeded(
        &self,
        caller: Caller,
        excess: Excess,
        (largest, bytes): &(Process, u64),
    ) -> Exceeded {
        let fact = self
            .facts
            .of(std::slice::from_ref(largest), FRESH)
            .await
            .pop();
        let label = (self.sight(caller, false)).label(largest, fact.flatten().as_deref());
        let label = &label[..label.floor_char_boundary(MAX_LABEL_BYTES)];
        let pid = caller.pid_of(largest.id, &largest.nesting).unwrap_or(0);
        Exceeded {
            limit: excess.limit,
            why: format!(
                "{excess}; its largest process was pid {pid} ({label}), with {}",
                size(*bytes)
            ),
        }
    }
}
