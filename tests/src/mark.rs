//! Marks that nothing else on the machine carries.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};

/// Sixteen random hex digits.
pub fn fresh() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

#[derive(Clone, Debug)]
pub struct Mark {
    pub name: String,
    pub value: String,
}

impl Mark {
    /// A fresh value of the marker `name`.
    pub fn of(name: &str) -> Self {
        Self {
            name: name.into(),
            value: fresh(),
        }
    }

    /// A fresh value of `TRACKER_JOB`.
    pub fn job() -> Self {
        Self::of("TRACKER_JOB")
    }

    /// A fresh value of a fresh marker: the only kind that policies and sweeps may be tried on.
    pub fn private() -> Self {
        Self::of(&format!("TEST_{}", fresh().to_uppercase()))
    }

    /// `NAME=VALUE`, for `--marker` and for shell scripts.
    pub fn arg(&self) -> String {
        format!("{}={}", self.name, self.value)
    }

    /// The `marker` param of a request.
    pub fn json(&self) -> Value {
        json!({"name": self.name, "value": self.value})
    }
}
