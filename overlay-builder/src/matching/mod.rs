//! Finds the sites that a recipe's entries name, and refuses to guess when they are not there.
//!
//! `candidates` parses the files that the recipe names, `sites` searches one function, and `matches`
//! does so for the whole recipe. `explain` words an entry that matches nothing.

pub(crate) mod candidates;
mod explain;
pub(crate) mod matches;
pub(crate) mod parsed_file;
pub(crate) mod placement;
pub(crate) mod sites;
