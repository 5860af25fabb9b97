//! Tells the runs in a folder apart, and says how each of their processes ended.
//!
//! `catalog` finds processes without reading whole files, `life` judges each one alone, `grouping`
//! sorts them into launches, and `launch` judges each among its peers. `front_ends` finds the launch that a
//! process with no rank served. `survey` does the reading for a catalog on another machine.

pub(crate) mod catalog;
pub(crate) mod choice;
pub(crate) mod front_ends;
mod grouping;
mod head;
pub(crate) mod launch;
mod leftovers;
pub(crate) mod life;
pub(crate) mod ring;
pub(crate) mod survey;
pub(crate) mod tail;

pub use leftovers::Leftovers;
