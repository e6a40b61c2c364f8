//! `tracker mcp`: background jobs for assistants.

use anyhow::Result;

use super::{Global, exit, inbox};

#[derive(clap::Args)]
pub struct Args {
    /// Label the notices of this server's jobs, for `bg notices --inbox`
    #[arg(long, env = inbox::VARIABLE, hide_env_values = true, value_name = "NAME")]
    inbox: Option<String>,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    crate::mcp::serve(global.socket(), inbox::named(args.inbox)).map(|()| exit::SUCCESS)
}
