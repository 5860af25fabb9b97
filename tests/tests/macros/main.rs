//! `#[trace_execution]` in the edition of the package that builds this file.

#![deny(warnings)]

mod outcomes;
mod transparency;
