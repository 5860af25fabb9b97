//! `prefill-trace env`: writes an env file's variables and mounts for a shell or a container runtime.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cli_support::{Answer, say};

use crate::envfile::config::Config;
use crate::envfile::format::Format;
use crate::envfile::kubernetes::Kind;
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
    /// What the Kubernetes patch is for [default: pod]
    #[arg(long, value_enum, ignore_case = true)]
    kind: Option<Kind>,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    ensure!(
        options.kind.is_none() || options.format == Format::Kubernetes,
        "--kind is for --format kubernetes; remove it"
    );
    let resolved = resolve(Config::read(&options.file)?)?;
    let text = options.format.write(&resolved, &options.name, options.kind.unwrap_or_default())?;
    // Kubernetes makes the folders on the node.
    if options.format != Format::Kubernetes {
        create_writable_folders(&resolved);
    }
    Ok(Answer::text(text))
}

/// A container runtime would refuse a missing folder, or make it root's.
fn create_writable_folders(resolved: &Resolved) {
    for mount in resolved.mounts.iter().filter(|mount| !mount.read_only && !Path::new(&mount.source).is_dir())
    {
        // As in /tmp, the container's user may add files whoever that is, and nobody may remove another's.
        let open_to_all = || fs::set_permissions(&mount.source, Permissions::from_mode(0o1777));
        if let Err(error) = fs::create_dir_all(&mount.source).and_then(|()| open_to_all()) {
            say(format_args!("note: cannot create {}: {error}; create it before the launch", mount.source));
        }
    }
}
