//! The recorder on the host clock, through its public API.

mod allocation;
mod bound;
mod chunks;
mod flight;
mod overload;
mod process_life;
mod ranks;
mod requests;
mod rotation;
mod sampling;
mod settings;
mod spans;

use testkit::{record, record_with, request};
