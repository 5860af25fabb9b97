//! `prefill-trace serve`: lets other machines read this one's traces.

mod live;
mod presenter;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cli_support::{read_text, say};
use trace_service::{Certificate, Server, Settings, Token};

use crate::arguments::hosts::{allow_many_connections, ensure_local};
use crate::arguments::input::engine_key;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The trace folders. Add the flight rings' folder if the engine sees that under another path
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where to listen. Any address but a loopback one needs --token-file
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9810")]
    listen: String,
    /// A file with the token that clients must show. They take theirs from PREFILL_TRACE_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Speak TLS, with this certificate and any intermediate ones, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    live: live::LiveOptions,
}

pub(super) fn run(options: Options) -> Result<()> {
    options.paths.iter().try_for_each(|path| ensure_local(path, "serve"))?;
    let settings = Settings {
        paths: options.paths.clone(),
        listen: options.listen,
        token: options.token_file.as_deref().map(read_token).transpose()?,
        certificate: options.tls_cert.zip(options.tls_key).map(|(chain, key)| Certificate { chain, key }),
        key: engine_key(),
        live: options.live.settings()?,
    };
    allow_many_connections();
    let server = Server::bind(settings, Box::new(presenter::Presenter))?;
    say(format_args!("listening on {}", server.url()?));
    for path in options.paths.iter().filter(|path| !path.exists()) {
        say(format_args!("{} does not exist; it will be served once it does", path.display()));
    }
    exit_when_told(server.stopper())?;
    Ok(server.run()?)
}

fn read_token(file: &Path) -> Result<Token> {
    Token::new(&read_text(file)?).with_context(|| format!("{} holds no token", file.display()))
}

/// As a container's first process, it would otherwise ignore these signals.
fn exit_when_told(stop: impl FnOnce() + Send + 'static) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGTERM, libc::SIGINT])?;
    std::thread::spawn(move || {
        signals.forever().next();
        stop();
        std::process::exit(0);
    });
    Ok(())
}
