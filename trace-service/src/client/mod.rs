//! Reads other nodes' traces through their services, as if all were in one folder.
//!
//! `link` asks one service, and remembers its first failure. `download` reads a body, and resumes one that is cut.
//! `remote` is a service's files as a source, and `clock` puts them on this machine's clock. `fleet` joins those
//! sources and the disk.

mod clock;
mod download;
mod fleet;
mod link;
mod remote;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ureq::Agent;
use ureq::http::Uri;

use crate::access::Token;
use crate::limits::HEAD_TIME;
use crate::tls;
pub use fleet::Fleet;
use link::Link;
use remote::{Remote, Single};

/// Whether a user who typed this meant a service.
pub fn is_url(path: &Path) -> bool {
    let start = path.as_os_str().as_encoded_bytes().to_ascii_lowercase();
    start.starts_with(b"http://") || start.starts_with(b"https://")
}

/// How to reach services.
pub struct ClientSettings {
    /// What to show them.
    pub token: Option<Token>,
    /// The authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long a service may take to answer, or to go on.
    pub timeout: Duration,
}

/// What will be read of the files.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Their rows.
    Rows,
    /// Only their heads and tails, which each node then reads itself.
    Ends,
}

/// Some paths and URLs, and the connections to those.
pub struct Client {
    paths: Vec<PathBuf>,
    agent: Agent,
    settings: ClientSettings,
}

impl Client {
    /// It checks the URLs, and connects to none yet. One entry may hold several, with commas between them.
    pub fn new(given: &[PathBuf], settings: ClientSettings) -> Result<Self> {
        let mut paths = Vec::new();
        for path in given {
            let entries = if is_url(path) { urls(&path.to_string_lossy())? } else { vec![path.clone()] };
            for entry in entries {
                if !paths.contains(&entry) {
                    paths.push(entry);
                }
            }
        }
        let timeout = Some(settings.timeout);
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            // The token must go to the host that was named, and to no other.
            .proxy(None)
            .max_redirects(0)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout)
            .max_idle_connections(4 * paths.len())
            .max_idle_connections_per_host(4)
            .max_idle_age(HEAD_TIME / 2);
        if paths.iter().any(|path| path.starts_with("https://")) {
            config = config.tls_config(tls::client_config(settings.ca_file.as_deref(), None)?);
        }
        Ok(Self { paths, agent: config.build().new_agent(), settings })
    }

    /// Asks all the services at once what they have now.
    pub fn gather(&self, need: Need) -> Fleet {
        let mut fleet = Fleet::default();
        let mut services = Vec::new();
        for path in &self.paths {
            if !is_url(path) {
                fleet.add_local(path);
                continue;
            }
            let url = path.to_string_lossy();
            let link = Arc::new(Link::new(&url, self.agent.clone(), &self.settings));
            fleet.add_link(link.clone());
            if url.contains("/v1/") {
                fleet.add_source(path, Arc::new(Single(link)));
            } else {
                services.push(link);
            }
        }
        let remotes: Vec<_> = std::thread::scope(|scope| {
            let asking: Vec<_> =
                services.into_iter().map(|link| scope.spawn(move || Remote::list(link, need))).collect();
            asking
                .into_iter()
                .filter_map(|thread| thread.join().expect("listing does not panic").ok())
                .collect()
        });
        fleet.add_remotes(remotes, need);
        fleet
    }
}

/// Only a comma before a further URL separates, since a query may hold others.
fn urls(list: &str) -> Result<Vec<PathBuf>> {
    let mut urls: Vec<String> = Vec::new();
    for part in list.split(',') {
        match urls.last_mut() {
            Some(last) if last.contains('?') && !is_url(part.trim().as_ref()) => *last += &format!(",{part}"),
            _ if part.trim().is_empty() => {}
            _ => urls.push(part.trim().into()),
        }
    }
    urls.iter().map(|url| checked(url)).collect()
}

fn checked(url: &str) -> Result<PathBuf> {
    ensure!(!url.contains('@'), "a URL may hold no password; put the token in PREFILL_TRACE_TOKEN");
    let is_valid = |uri: Uri| {
        uri.host().is_some_and(|host| !host.is_empty()) && (uri.query().is_none() || url.contains("/v1/"))
    };
    ensure!(
        is_url(url.as_ref()) && url.parse().is_ok_and(is_valid),
        "{url} is no service's URL; give http://HOST:PORT"
    );
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    Ok(format!("{}://{}", scheme.to_ascii_lowercase(), rest.trim_end_matches('/')).into())
}
