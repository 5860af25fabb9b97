//! Gives the service the words and layouts that the other commands use.

use serde_json::Value;
use trace_report::{Report, Status};
use trace_service::{Metrics, Overview};

use crate::commands::report::WithFindings;
use crate::present;

pub(super) struct Presenter;

impl trace_service::Presenter for Presenter {
    fn report(&self, report: &Report) -> serde_json::Result<Value> {
        serde_json::to_value(WithFindings::new(report))
    }

    fn page(&self, overview: &Overview) -> anyhow::Result<String> {
        present::live_page(overview)
    }

    fn prometheus(&self, status: Option<&Status>, metrics: &Metrics) -> String {
        present::prometheus(status, None) + &present::service_metrics(metrics)
    }
}
