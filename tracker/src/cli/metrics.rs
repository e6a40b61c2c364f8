//! `tracker metrics`

use anyhow::Result;

use super::output::Format;
use super::{Global, exit};
use crate::protocol::MetricsParams;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    args.format
        .report(&mut global.backend()?, &MetricsParams {}, |metrics| {
            metrics.text.clone()
        })?;
    Ok(exit::SUCCESS)
}
