//! What the checks find, and how it is shown.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Ok,
    Failed,
    /// A figure with no right or wrong.
    Measured,
    NotChecked,
}

#[derive(Serialize)]
pub(super) struct Finding {
    name: &'static str,
    status: Status,
    detail: String,
    figures: Map<String, Value>,
}

impl Finding {
    pub(super) fn new(status: Status, detail: impl fmt::Display) -> Self {
        Self { name: "", status, detail: format!("{detail:#}"), figures: Map::new() }
    }

    pub(super) fn judged(passed: bool, detail: impl fmt::Display) -> Self {
        Self::new(if passed { Status::Ok } else { Status::Failed }, detail)
    }

    pub(super) fn with(mut self, name: &str, figure: impl Into<Value>) -> Self {
        self.figures.insert(name.into(), figure.into());
        self
    }
}

#[derive(Serialize)]
pub(super) struct Examination {
    pub(super) passed: bool,
    checks: Vec<Finding>,
}

impl Default for Examination {
    fn default() -> Self {
        Self { passed: true, checks: Vec::new() }
    }
}

impl Examination {
    pub(super) fn add(&mut self, name: &'static str, finding: anyhow::Result<Finding>) {
        let finding = finding.unwrap_or_else(|error| Finding::new(Status::Failed, error));
        self.passed &= finding.status != Status::Failed;
        self.checks.push(Finding { name, ..finding });
    }
}

impl fmt::Display for Examination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for check in &self.checks {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Failed => "FAILED",
                Status::Measured => "measured",
                Status::NotChecked => "not checked",
            };
            writeln!(f, "{status:12}{:18}{}", check.name, check.detail)?;
        }
        let is_unchecked = |check: &Finding| check.name == "driver" && check.status == Status::NotChecked;
        f.write_str(match self.passed {
            false => "\nSome checks failed. Do not rely on what they cover until they pass.\n",
            true if self.checks.iter().any(is_unchecked) => {
                "\nHost tracing works. GPU timing was not checked.\n"
            }
            true => "\nTracing works on this machine.\n",
        })
    }
}
