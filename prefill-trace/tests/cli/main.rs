//! The `prefill-trace` command, as users run it.

mod ab;
mod check;
mod demo;
mod doctor;
mod env;
mod report;
mod run;
mod traces;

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

fn run(folder: &Path, arguments: &str) -> Ran {
    run_with(folder, arguments, &[])
}
