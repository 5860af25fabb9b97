//! Serves a node's traces over HTTP, and reads those of other nodes. It is what `prefill-trace serve` runs, and
//! may change in any release.
//!
//! # Internals
//!
//! Each module imports only those that are listed after it.
//!
//! | Module | Its job |
//! |---|---|
//! | `client` | Reads other nodes' services as one source |
//! | `server` | Accepts connections, within the limits |
//! | `routes` | One file for each group of routes |
//! | `access` | Who may ask: the token, and the `Host` header |
//! | `query` | A request's parameters |
//! | `node` | What the routes share, and the turns that long reads take |
//! | `live` | The thread that follows the traces, for the metrics, OpenTelemetry and incidents |
//! | `kept` | The store of traces that outlive rotation |
//! | `otlp` | Sends spans to an OpenTelemetry receiver |
//! | `body` | Streams in both directions, in bounded memory |
//! | `tail` | The lines that are added to live traces, across rotation |
//! | `folders` | The files that may be served, and no others |
//! | `listing` | A node's files and rings, as they travel |
//! | `tls`, `complaints`, `error`, `limits` | What all the others use |

#![warn(missing_docs)]

mod access;
mod body;
mod client;
mod complaints;
mod error;
mod folders;
mod kept;
mod limits;
mod listing;
mod live;
mod node;
mod otlp;
mod query;
mod routes;
mod server;
mod tail;
mod tls;

pub use access::Token;
pub use client::{Client, ClientSettings, Fleet, Need, is_url};
pub use kept::{KeepSettings, Usage};
pub use live::{Counts, Histogram, LiveSettings, Metrics, RunCounts};
pub use node::{Overview, Presenter};
pub use otlp::{OtlpCounts, OtlpSettings};
pub use server::{Server, Settings};
pub use tls::Certificate;
