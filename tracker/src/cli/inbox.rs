//! The inbox that `bg` and `mcp` are given.

pub const VARIABLE: &str = "TRACKER_INBOX";

/// An empty name is none, as with `TRACKER_SOCKET` and `TRACKER_BG_DIR`.
pub fn named(given: Option<String>) -> Option<String> {
    given.filter(|name| !name.is_empty())
}
