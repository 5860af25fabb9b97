//! The `prefill-trace` command, as users run it.

mod ab;
mod capture;
mod causes;
mod check;
mod cost_model;
mod coverage;
mod demo;
mod diff;
mod doctor;
mod env;
mod export;
mod files;
mod findings;
mod fit;
mod hostile;
mod job;
mod kernels;
mod memory;
mod progress;
mod report;
mod requests;
mod run;
mod serve;
mod served;
mod service;
mod serving;
mod setup;
mod times;
mod traces;
mod watch;
mod workload;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

fn run_with(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_prefill-trace"));
    command.args(arguments.split(' ')).current_dir(folder).env_clear().envs(variables.iter().copied());
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), stdout, stderr }
}

/// The command's text, which must fit a terminal of 100 columns.
#[track_caller]
fn screen(folder: &Path, arguments: &str) -> String {
    let ran = run(folder, arguments);
    assert!(
        ran.code == 0 && ran.stdout.lines().all(|line| line.chars().count() <= 100),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    ran.stdout
}

/// An entry of a list, by its phase.
#[track_caller]
fn of_phase<'a>(list: &'a Value, phase: &str) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["phase"] == phase)
        .unwrap_or_else(|| panic!("no {phase} in {list}"))
}

#[track_caller]
fn assert_near(figure: &Value, expected: f64, share: f64) {
    assert!(
        figure.as_f64().is_some_and(|figure| (figure - expected).abs() <= share * expected.abs()),
        "{figure} is not {expected}"
    );
}

fn run(folder: &Path, arguments: &str) -> Ran {
    run_with(folder, arguments, &[])
}
