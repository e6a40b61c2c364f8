//! A job's record: what it used and left, how its processes ended, and its limits.

mod deaths;
mod history;
mod leftovers;
mod limits;
mod policies;
mod totals;
mod trace;

use tracker_tests::*;

pub const MIB: u64 = 1 << 20;
const BUILD_TOOLS: [Need; 2] = [Need::Program("make"), Need::Program("cc")];

pub fn tests(suite: &mut Suite) {
    deaths::tests(suite);
    history::tests(suite);
    leftovers::tests(suite);
    limits::tests(suite);
    policies::tests(suite);
    totals::tests(suite);
    trace::tests(suite);
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
fn read_json(file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}
