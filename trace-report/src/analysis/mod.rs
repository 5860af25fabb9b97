//! Measures a trace. The answers above this layer are assembled from these parts.

pub(crate) mod batches;
pub(crate) mod causes;
pub(crate) mod collectives;
pub(crate) mod cost;
pub(crate) mod coverage;
pub(crate) mod growth;
pub(crate) mod omissions;
pub(crate) mod phases;
pub(crate) mod prefix;
pub(crate) mod problems;
pub(crate) mod rates;
pub(crate) mod request_path;
pub(crate) mod requests;
pub(crate) mod setup;
