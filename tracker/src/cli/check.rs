//! `tracker check`

use anyhow::Result;

use super::output::Format;
use super::selector::{self, SelectorArgs};
use super::verdict::{self, Stage};
use super::{Global, exit_status};
use crate::protocol::CheckParams;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").args(selector::ARGUMENTS).required(true).multiple(true))]
#[command(override_usage = "tracker check [OPTIONS] <SELECTOR>...")]
pub struct Args {
    /// Count the members of this process group too
    #[arg(long, value_name = "N")]
    pgid: Option<u32>,
    /// Count kept processes too
    #[arg(long)]
    include_kept: bool,
    /// Count shared servers that are in use too
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    selector: SelectorArgs,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let mut backend = global.backend()?;
    let params = CheckParams {
        pgid: args.pgid,
        include_kept: args.include_kept,
        force: args.force,
        describe: !args.format.json,
        ..args.selector.resolve(&mut backend)?.into()
    };
    let is_alone = backend.is_alone();
    let text = |result: &_| verdict::for_stdout(result, Stage::Done, is_alone);
    let result = args.format.report(&mut backend, &params, text)?;
    Ok(exit_status(result.outcome))
}
