//! Env files. `parse` reads one as data, `config` picks out and checks our settings, `resolve` works out
//! a container's variables and `mounts`, and `format` writes those for a shell or a container runtime.

pub(crate) mod config;
pub(crate) mod format;
pub(crate) mod kubernetes;
mod mounts;
mod parse;
pub(crate) mod resolve;
mod settings;
pub(crate) mod variables;
