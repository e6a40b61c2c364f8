//! `tracker bg notices`.

use std::io;

use anyhow::Result;
use serde_json::json;

use super::{Bg, args, stdout_has_reader};
use crate::background::notice::Notice;
use crate::background::{Pace, Standing};
use crate::cli::inbox;
use crate::cli::text::Page;

impl Bg {
    pub(super) fn notices(&self, mut args: args::Notices) -> Result<()> {
        args.inbox = inbox::named(args.inbox);
        let queue = self.client.notices();
        let mut reader = queue.reader(|notice| self.is_asked_for(notice, &args));
        if self.json && !args.follow {
            let mut notices = Vec::new();
            reader.take(usize::MAX, |notice| {
                notices.push(notice.clone());
                Ok(())
            })?;
            let put_back =
                |_: &io::Error| notices.iter().for_each(|notice| drop(queue.push(notice)));
            return Ok(self
                .report(&json!({"notices": notices}), "")
                .inspect_err(put_back)?);
        }
        let mut pace = Pace::default();
        loop {
            reader.take(usize::MAX, |notice| {
                let (time, name) = (
                    Page::stdout().time(&notice.time),
                    notice.name.as_deref().unwrap_or("-"),
                );
                let attention = notice.attention.name();
                self.report(
                    notice,
                    &format!("{time} {attention:7} {name}: {}", notice.message),
                )
            })?;
            if !args.follow || !stdout_has_reader() {
                return Ok(());
            }
            pace.pause();
        }
    }

    /// A notice goes to one reader, so another's is taken only on purpose.
    fn is_asked_for(&self, notice: &Notice, args: &args::Notices) -> bool {
        let has_the_id = args.name.is_some() && args.name == notice.id;
        (args.name.is_none() || args.name == notice.name || has_the_id)
            && (args.inbox.is_none() || args.inbox == notice.inbox)
            && (args.attention).is_none_or(|attention| attention == notice.attention)
            && (args.all
                || has_the_id
                || args.inbox.is_some()
                || self.client.standing_of_notice(notice) <= Standing::Project)
    }
}
