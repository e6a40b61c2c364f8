//! The options with which `run` and `bg start` limit a job.

use crate::config::parse_size;
use crate::model::JobLimits;

#[derive(clap::Args)]
pub struct LimitArgs {
    /// End the job once its processes together have more memory than this, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// End the job once it has more live processes than this
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_processes: Option<u32>,
}

impl From<&LimitArgs> for JobLimits {
    fn from(limits: &LimitArgs) -> Self {
        Self {
            memory_bytes: limits.max_memory,
            processes: limits.max_processes,
        }
    }
}
