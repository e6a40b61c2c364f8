//! `tracker mcp`: background jobs for assistants.

use anyhow::Result;

use super::{Global, exit};

#[derive(clap::Args)]
pub struct Args {
    /// Label the notices of this server's jobs, for `bg notices --inbox`
    #[arg(long, env = "TRACKER_INBOX", value_name = "NAME")]
    inbox: Option<String>,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    crate::mcp::serve(global.socket(), args.inbox).map(|()| exit::SUCCESS)
}
