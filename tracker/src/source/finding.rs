//! What `tracker doctor` has found out about one thing.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    /// It could not be tried.
    Skipped,
    Ok,
    /// Commands work, and promise less.
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub status: Grade,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(name: &'static str, status: Grade, detail: impl Display) -> Self {
        Self {
            name,
            status,
            detail: format!("{detail:#}"),
            remedy: None,
        }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: Some(remedy.into()),
            ..self
        }
    }
}
