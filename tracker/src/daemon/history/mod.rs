//! `jobs.history`: what each reap stopped or left, for whom and why.

mod groups;
mod recorder;
mod row;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Caller, Service};
use crate::engine::store::MAX_HISTORY_PER_USER;
use crate::protocol::{History, HistoryParams, RpcError, Subject};
use groups::Groups;
pub use recorder::Recorder;
use row::Row;

const DEFAULT_LIMIT: u32 = 50;

impl Service {
    pub async fn history(
        &self,
        caller: Caller,
        params: HistoryParams,
    ) -> Result<History, RpcError> {
        caller.check_uid(params.uid)?;
        let limit = params.limit.unwrap_or(DEFAULT_LIMIT) as usize;
        if limit > MAX_HISTORY_PER_USER as usize {
            return Err(RpcError::params(format!(
                "limit is at most {MAX_HISTORY_PER_USER}"
            )));
        }
        let has_the_marker = |subject: &Subject| {
            let marker = subject.job.as_ref().map(|job| &*job.name);
            (params.marker_name.as_deref()).is_none_or(|name| Some(name) == marker)
        };
        let earliest = params.since_ms.map(time_before).unwrap_or_default();
        let (mut history, mut groups) = (History::default(), params.by.map(Groups::new));
        let mut before = i64::MAX;
        while let Some(store) = self.store.as_ref().filter(|_| history.reaps.len() < limit) {
            let page = store.history(params.uid.or(caller.scope()), before).await?;
            let Some(&(last, _)) = page.last() else { break };
            before = last;
            for (_, text) in page {
                let row = Row::read(&text, caller).map_err(|error| {
                    RpcError::internal(format!("the history is corrupt: {error}"))
                })?;
                let row =
                    row.filter(|it| has_the_marker(&it.reap.subject) && it.reap.time >= earliest);
                match (row, &mut groups) {
                    (Some(row), Some(groups)) => groups.add(&row),
                    (row, _) => history.reaps.extend(row.map(|row| row.reap)),
                }
            }
        }
        history.reaps.truncate(limit);
        history.groups = groups.map(|groups| groups.largest(limit));
        if params.by.is_none() {
            history.pending = self.pending_reaps(caller, &self.tracking.lock().await.index);
        }
        history.pending.retain_mut(|reap| {
            let subject = &mut reap.subject;
            caller.hide_what_is_foreign(subject, true);
            let is_theirs =
                |uid| subject.uid == uid || subject.job.as_ref().is_some_and(|job| job.uid == uid);
            has_the_marker(subject) && params.uid.is_none_or(is_theirs)
        });
        Ok(history)
    }
}

/// As the rows have it, which sorts as text.
fn time_before(millis: u64) -> String {
    let time = SystemTime::now().checked_sub(Duration::from_millis(millis));
    humantime::format_rfc3339_millis(time.unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH)).to_string()
}
