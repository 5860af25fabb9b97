//! How the services among a command's paths are reached.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cli_support::{plain, say};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use trace_report::__private::{Disk, Source, ensure_reached};
use trace_report::ReadError;
use trace_service::{Client, ClientSettings, Need, Token, is_url};

use super::numbers::amount;

#[derive(clap::Args)]
pub(crate) struct Hosts {
    /// Give a service up once it has been silent or away for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 10.0, value_parser = amount('s'), help_heading = "Services")]
    timeout: f64,
    /// Trust the authorities in this PEM file for https, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = "Services")]
    ca_file: Option<PathBuf>,
}

impl Hosts {
    /// `None` if no path is a URL.
    pub(crate) fn client(&self, paths: &[PathBuf]) -> Result<Option<Client>> {
        for path in paths {
            ensure!(
                !lacks_scheme(path),
                "there is no file {0}; for a service, give http://{0}",
                path.display()
            );
        }
        if !paths.iter().any(|path| is_url(path)) {
            return Ok(None);
        }
        ensure!(self.timeout > 0.0, "--timeout must be more than 0");
        let token = std::env::var_os("PREFILL_TRACE_TOKEN").filter(|token| !token.is_empty());
        let token = token.map(|token| Token::new(&token.to_string_lossy())).transpose();
        let settings = ClientSettings {
            token: token.context("PREFILL_TRACE_TOKEN holds no token")?,
            ca_file: self.ca_file.clone(),
            timeout: Duration::from_secs_f64(self.timeout),
        };
        allow_many_connections();
        Client::new(paths, settings).map(Some)
    }

    /// Reads paths and services as one source. It fails unless every service has answered in full.
    pub(crate) fn read<T>(
        &self,
        paths: &[PathBuf],
        need: Need,
        read: impl FnOnce(Arc<dyn Source>, &[PathBuf]) -> Result<T, ReadError>,
    ) -> Result<T> {
        let Some(client) = self.client(paths)? else { return Ok(read(Arc::new(Disk), paths)?) };
        let fleet = Arc::new(client.gather(need));
        ensure_reached(&*fleet)?;
        fleet.notes().iter().for_each(|note| say(plain(note)));
        let answer = read(fleet.clone(), &fleet.paths());
        ensure_reached(&*fleet)?;
        Ok(answer?)
    }
}

/// The usual soft limit of 1,024 open files is too few for a large fleet, or for a service's clients and their files.
pub(crate) fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    // If it stays, whatever meets it says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Whether it is `HOST:PORT`, and no file.
fn lacks_scheme(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port && !text.contains('/') && !path.exists()
}

/// For the commands that work on this machine's files alone.
pub(crate) fn ensure_local(path: &Path, command: &str) -> Result<()> {
    ensure!(
        !is_url(path),
        "{} is a URL, and `{command}` takes only this machine's files; run it on that host, with its trace folder",
        path.display()
    );
    Ok(())
}
