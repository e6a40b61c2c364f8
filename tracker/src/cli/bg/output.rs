//! `tracker bg output`

use std::io::{self, Write};

use anyhow::Result;

use super::{Bg, args, stdout_has_reader};
use crate::background::OutputQuery;
use crate::background::log::Line;
use crate::cli::output::say;

impl Bg {
    pub(super) fn output(&self, args: args::Output) -> Result<()> {
        let args::Output {
            name,
            lines,
            filter,
            regex,
            ..
        } = args;
        let query = OutputQuery {
            streams: args.stream,
            lines,
            filter,
            regex,
            after: args.after.unwrap_or_default(),
        };
        let goes_on = || args.follow && stdout_has_reader();
        let missed = |bytes| say(format_args!("{bytes} bytes were rotated away"));
        if args.raw {
            return self.client.follow_bytes(&name, &query, goes_on, |chunk| {
                if chunk.missed > 0 {
                    missed(chunk.missed);
                }
                io::stdout()
                    .write_all(chunk.bytes)
                    .and_then(|()| io::stdout().flush())
            });
        }
        if args.follow {
            return self
                .client
                .follow_lines(&name, &query, goes_on, missed, |lines| {
                    self.print_lines(lines)
                });
        }
        let output = self.client.output(&name, &query)?;
        if self.json {
            return Ok(self.report(&output, "")?);
        }
        self.print_lines(&output.tail.lines)?;
        if output.tail.truncated && output.tail.lines.len() < lines {
            say("earlier output is left out; --raw prints all that the log holds");
        }
        if let Some(error) = output.log_error {
            say(format_args!("some output was lost: {error}"));
        }
        Ok(())
    }

    fn print_lines(&self, lines: &[Line]) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        for line in lines {
            match self.json {
                true => writeln!(out, "{}", serde_json::to_string(line)?)?,
                false => writeln!(out, "{}", line.text)?,
            }
        }
        out.flush()
    }
}
