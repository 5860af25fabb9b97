//! Decides what an answer's figures mean: what is worth saying, and who is to blame. The results are
//! data, which the command puts into words.

pub(crate) mod diff;
pub(crate) mod report;
pub(crate) mod requests;
pub(crate) mod status;
