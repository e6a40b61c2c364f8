//! Makes any result fit for an assistant: bounded, and free of terminal escapes.

use anyhow::Result;
use serde_json::Value;

use crate::background::log::MOST_BYTES;
use crate::classify::escape::{printable, printable_with_tabs};

/// Notices are taken until they fill this much of a reply.
pub const NOTICE_BYTES: usize = 4 << 10;
const LONGEST_ERROR: usize = 4 << 10;
/// Room for the member that says something was left out.
const FLAG: usize = r#","truncated":true"#.len();

/// The result, then the notices, as texts of at most 50 KiB together.
pub fn render(result: Result<Value>, notices: Option<Value>) -> Vec<String> {
    let notices = notices.map(|notices| fit(notices, MOST_BYTES / 2));
    let room = MOST_BYTES - notices.as_ref().map_or(0, String::len);
    let body = match result {
        Ok(value) => fit(value, room),
        Err(error) => {
            let mut text = printable(&format!("{error:#}")).into_owned();
            text.truncate(text.floor_char_boundary(LONGEST_ERROR));
            text
        }
    };
    [Some(body), notices].into_iter().flatten().collect()
}

fn fit(mut value: Value, room: usize) -> String {
    tidy(&mut value);
    let mut before = usize::MAX;
    // One round shrinks one member, and a large reap has several long lists.
    while let Some(now) = Some(size(&value)).filter(|&now| room < now && now < before) {
        shrink(&mut value, now - room + FLAG, false);
        if let Some(object) = value.as_object_mut() {
            object.insert("truncated".into(), true.into());
        }
        before = now;
    }
    value.to_string()
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}

/// Spells out control characters but tabs, and drops nulls, which only cost tokens.
fn tidy(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable_with_tabs(text),
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(tidy);
        }
        _ => {}
    }
}

/// Takes `excess` bytes out of the largest part: the start of `lines`, the end of other lists.
fn shrink(value: &mut Value, mut excess: usize, keeps_end: bool) {
    match value {
        Value::Object(members) => {
            if let Some((name, largest)) = members.iter_mut().max_by_key(|(_, member)| size(member))
            {
                shrink(largest, excess, name == "lines");
            }
        }
        Value::Array(items) => {
            if keeps_end {
                items.reverse();
            }
            while excess > 0 && items.len() > 1 {
                excess = excess.saturating_sub(items.pop().map_or(0, |item| size(&item) + 1));
            }
            if let Some(only) = items.first_mut().filter(|_| excess > 0) {
                shrink(only, excess, keeps_end);
            }
            if keeps_end {
                items.reverse();
            }
        }
        Value::String(text) => {
            let mut cut = 0;
            let is_enough = |&(_, c): &(usize, char)| {
                let is_enough = cut >= excess + "…".len();
                cut += c.len_utf8() + usize::from(matches!(c, '"' | '\\' | '\t'));
                is_enough
            };
            let start = text
                .char_indices()
                .find(is_enough)
                .map_or(text.len(), |(at, _)| at);
            text.replace_range(..start, "…");
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rendered(value: Value) -> Value {
        let texts = render(
            Ok(value),
            Some(json!({"notices": ["x".repeat(NOTICE_BYTES)]})),
        );
        assert!((MOST_BYTES - 100..=MOST_BYTES).contains(&texts.concat().len()));
        let body: Value = serde_json::from_str(&texts[0]).unwrap();
        assert_eq!(body["truncated"], true);
        body
    }

    #[test]
    fn a_large_result_is_cut_to_fit_and_says_so() {
        let numbers = Vec::from_iter(0..100_000);
        let body = rendered(json!({"lines": numbers}));
        assert_eq!(body["lines"].as_array().unwrap().last().unwrap(), 99_999);
        let body = rendered(json!({"terminated": numbers, "killed": numbers}));
        assert_eq!([&body["terminated"][0], &body["killed"][0]], [0, 0]);
        let body = rendered(json!({"tree": [{"children": numbers}]}));
        assert_eq!(body["tree"][0]["children"][0], 0);
        let body = rendered(json!({"lines": ["\"日\x1b".repeat(100_000) + "end"]}));
        assert!(body["lines"][0].as_str().unwrap().ends_with("\"日\\x1bend"));
    }
}
