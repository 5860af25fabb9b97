//! `prefill-trace env`: writes an env file's variables and mounts for a shell or a container runtime.

use std::path::PathBuf;

use anyhow::Result;
use cli_support::{Answer, say};

use crate::envfile::config::Config;
use crate::envfile::format::Format;
use crate::envfile::resolve::{Resolved, resolve};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The env file
    file: PathBuf,
    /// What will read the result
    #[arg(long, value_enum)]
    format: Format,
    /// The compose service, or the Kubernetes container
    #[arg(long, default_value = "engine")]
    name: String,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let resolved = resolve(Config::read(&options.file)?)?;
    let text = options.format.write(&resolved, &options.name)?;
    // Kubernetes makes the folders on the node.
    if options.format != Format::Kubernetes {
        create_writable_folders(&resolved);
    }
    Ok(Answer::text(text))
}

/// A container runtime would refuse a missing folder, or make it root's.
fn create_writable_folders(resolved: &Resolved) {
    for mount in resolved.mounts.iter().filter(|mount| !mount.read_only) {
        if let Err(error) = std::fs::create_dir_all(&mount.source) {
            say(format_args!("note: cannot create {}: {error}; create it before the launch", mount.source));
        }
    }
}
