//! How counts, sizes and spans of time read.

use std::time::Duration;

use serde::Serialize;

pub use crate::model::size;

/// The numbers that one list spells out.
const MAX_LISTED: usize = 4;

/// The word that JSON has for a variant.
pub fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .unwrap_or_default()
        .into()
}

/// `1 job`, `2 jobs`
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn processes(number: usize) -> String {
    count(number, "process", "processes")
}

/// The two largest units: `42s`, `5m02s`, `3h10m`, `2d04h`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// One unit, rounded down: `42s`, `95m`, `30h`, `2d`.
pub fn rough_span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..100 => format!("{seconds}s"),
        seconds @ ..6000 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `1,2,3,4,+9`
pub fn list(numbers: &[impl ToString]) -> String {
    let more = (numbers.len() > MAX_LISTED).then(|| format!("+{}", numbers.len() - MAX_LISTED));
    let listed = numbers.iter().take(MAX_LISTED).map(ToString::to_string);
    Vec::from_iter(listed.chain(more)).join(",")
}

#[test]
fn sizes_spans_and_lists_stay_short() {
    let sizes = [0, 1000, 4096, 10 << 20, 1023 << 20, 1536 << 20, u64::MAX].map(size);
    assert_eq!(sizes, ["0", "1.0K", "4.0K", "10M", "1.0G", "1.5G", "16E"]);
    let spans = [99, 100, 5999, 6000, 172_799, 172_800].map(Duration::from_secs);
    let rough = ["99s", "1m", "99m", "1h", "47h", "2d"];
    assert_eq!(spans.map(rough_span), rough);
    assert_eq!(
        [list(&[1, 2, 3, 4]), list(&[1, 2, 3, 4, 5, 6])],
        ["1,2,3,4", "1,2,3,4,+2"]
    );
}
