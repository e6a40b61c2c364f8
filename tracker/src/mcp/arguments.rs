//! The kinds of argument that several tools take.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use crate::protocol::DEFAULT_GRACE;

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct NameOrNumber(#[schemars(schema_with = "string_or_integer")] Value);

fn string_or_integer(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["string", "integer"]})
}

impl NameOrNumber {
    pub fn parse<T: FromStr>(&self) -> Result<T, T::Err> {
        match &self.0 {
            Value::String(name) => name.parse(),
            number => number.to_string().parse(),
        }
    }
}

pub fn grace(given: Option<f64>) -> Result<Duration> {
    seconds("grace_seconds", given, DEFAULT_GRACE)
}

pub fn seconds(name: &str, given: Option<f64>, default: Duration) -> Result<Duration> {
    let duration = given.map_or(Some(default), |seconds| {
        Duration::try_from_secs_f64(seconds).ok()
    });
    duration
        .filter(|&duration| duration <= LONGEST_WAIT)
        .with_context(|| format!("`{name}` is from 0 to {}", LONGEST_WAIT.as_secs()))
}
