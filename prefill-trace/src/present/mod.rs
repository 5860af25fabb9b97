//! Answers as text, web pages and metrics. Each answer is laid out once, as a `Document`, which a
//! terminal and a page then show in their own ways.

mod alerts;
mod capture;
mod cause_words;
mod charts;
mod diff;
mod document;
mod figures;
mod findings;
mod fit;
mod group_table;
mod kernels;
mod live_page;
mod page;
mod prometheus;
mod report;
mod request_charts;
mod request_words;
mod requests;
mod runs;
mod service_metrics;
mod status;

pub(crate) use capture::{Captured, Outcome, RankCapture, captured};
pub(crate) use diff::diff;
pub(crate) use document::Table;
pub(crate) use findings::{WordedFinding, findings};
pub(crate) use fit::fit;
pub(crate) use kernels::kernels;
pub(crate) use live_page::live_page;
pub(crate) use page::{diff_page, report_page};
pub(crate) use prometheus::{prometheus, unreachable_host_metrics};
pub(crate) use report::{Grouping, check, report, short_report};
pub(crate) use requests::{followed_requests, requests};
pub(crate) use runs::{Cleaned, cleaned, runs};
pub(crate) use service_metrics::service_metrics;
pub(crate) use status::status;
