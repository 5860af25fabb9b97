//! Sends spans to an OpenTelemetry receiver, from a bounded queue and on a thread of its own.

mod client;
mod settings;

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use trace_report::__private::otlp::{Resource, ResourceSpans, Span, StatedResource};

use crate::complaints::Complaints;
use client::{Client, Outcome};
pub use settings::OtlpSettings;

const MAX_QUEUED_SPANS: u64 = 8192;
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(15);
const BATCH_SPANS: u64 = 512;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// For one batch.
const MAX_RETRY_TIME: Duration = Duration::from_secs(300);

/// What became of the spans so far.
#[derive(Clone, Default)]
pub struct OtlpCounts {
    /// The receiver took them.
    pub sent: u64,
    /// They wait, or are being sent.
    pub queued: u64,
    /// They were dropped to make room for newer ones.
    pub overflowed: u64,
    /// The receiver refused them.
    pub rejected: u64,
    /// They were dropped when their retries were used up.
    pub expired: u64,
    /// Attempts that failed and may be made again.
    pub retries: u64,
}

#[derive(Default)]
struct Queue {
    /// A request's spans stay together.
    requests: VecDeque<(Arc<Resource>, Vec<Span>)>,
    counts: OtlpCounts,
    is_failing: bool,
}

pub(crate) struct Exporter {
    client: Client,
    queue: Mutex<Queue>,
    changed: Condvar,
    complaints: Complaints,
}

impl Exporter {
    pub(crate) fn start(settings: OtlpSettings) -> Result<Arc<Self>> {
        let client = Client::new(settings)?;
        let exporter = Arc::new(Self {
            client,
            queue: Mutex::default(),
            changed: Condvar::new(),
            complaints: Complaints::default(),
        });
        let sender = exporter.clone();
        std::thread::spawn(move || {
            loop {
                sender.send_batch();
            }
        });
        Ok(exporter)
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn resource(&self) -> StatedResource {
        self.client.settings.resource.clone()
    }

    pub(crate) fn counts(&self) -> OtlpCounts {
        self.queue().counts.clone()
    }

    /// It waits for room only while the receiver is well, so that a backlog is not lost. Otherwise the oldest go.
    pub(crate) fn add(&self, resource: Resource, requests: Vec<Vec<Span>>) {
        let resource = Arc::new(resource);
        let deadline = Instant::now() + MAX_WAIT_FOR_ROOM;
        let mut queue = self.queue();
        for spans in requests {
            let is_full = |queue: &Queue| queue.counts.queued + spans.len() as u64 > MAX_QUEUED_SPANS;
            if is_full(&queue) {
                self.changed.notify_all();
                let patience = deadline.saturating_duration_since(Instant::now());
                let waited = self
                    .changed
                    .wait_timeout_while(queue, patience, |queue| is_full(queue) && !queue.is_failing);
                queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
            while is_full(&queue)
                && let Some((_, oldest)) = queue.requests.pop_front()
            {
                queue.counts.queued -= oldest.len() as u64;
                queue.counts.overflowed += oldest.len() as u64;
            }
            queue.counts.queued += spans.len() as u64;
            queue.requests.push_back((resource.clone(), spans));
        }
        self.changed.notify_all();
    }

    /// Waits for the queue to empty, and says what is left.
    pub(crate) fn flush(&self, patience: Duration) {
        drop(self.changed.wait_timeout_while(self.queue(), patience, |queue| queue.counts.queued > 0));
        let left = self.counts().queued;
        if left > 0 {
            cli_support::say(format_args!(
                "{left} span(s) were not sent to {}",
                self.client.settings.shown_url()
            ));
        }
    }

    fn send_batch(&self) {
        let (batch, count) = self.take_batch();
        let outcome = match self.client.body(batch) {
            Ok(body) => self.send_with_retries(&body),
            Err(error) => Outcome::Refused(error.to_string()),
        };
        let mut queue = self.queue();
        queue.counts.queued -= count;
        queue.is_failing = matches!(outcome, Outcome::TryAgain { .. });
        let complaint = match outcome {
            Outcome::Taken { rejected, message } => {
                queue.counts.rejected += rejected.min(count);
                queue.counts.sent += count.saturating_sub(rejected);
                (rejected > 0 || !message.is_empty())
                    .then(|| format!("rejected some spans, or warns: {message}"))
            }
            Outcome::Refused(cause) => {
                queue.counts.rejected += count;
                Some(format!("refused spans, which are dropped: {cause}"))
            }
            Outcome::TryAgain { cause, .. } => {
                queue.counts.expired += count;
                Some(format!("took no spans for {MAX_RETRY_TIME:?}, so some are dropped: {cause}"))
            }
        };
        drop(queue);
        self.changed.notify_all();
        if let Some(complaint) = complaint {
            self.complain(&complaint);
        }
    }

    /// Waits for spans. They count as queued until their fate is known.
    fn take_batch(&self) -> (Vec<ResourceSpans>, u64) {
        let waited = self.changed.wait_while(self.queue(), |queue| queue.requests.is_empty());
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
        let mut groups: Vec<(Arc<Resource>, Vec<Span>)> = Vec::new();
        let mut count = 0;
        while count < BATCH_SPANS
            && let Some((resource, spans)) = queue.requests.pop_front()
        {
            count += spans.len() as u64;
            match groups.iter_mut().find(|(known, _)| *known == resource) {
                Some((_, group)) => group.extend(spans),
                None => groups.push((resource, spans)),
            }
        }
        let batch =
            groups.into_iter().map(|(resource, spans)| ResourceSpans::new((*resource).clone(), spans));
        (batch.collect(), count)
    }

    fn send_with_retries(&self, body: &[u8]) -> Outcome {
        let began = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        loop {
            let outcome = self.client.send(body);
            let Outcome::TryAgain { cause, after } = &outcome else { return outcome };
            self.complain(&format!("cannot take spans, and is tried again: {cause}"));
            {
                let mut queue = self.queue();
                queue.counts.retries += 1;
                queue.is_failing = true;
            }
            self.changed.notify_all();
            // The jitter keeps a fleet's services from coming back together.
            let jittered = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            std::thread::sleep(
                after.map_or(jittered, |after| after.clamp(FIRST_BACKOFF / 2, MAX_RETRY_TIME)),
            );
            backoff = MAX_BACKOFF.min(2 * backoff);
            if began.elapsed() >= MAX_RETRY_TIME {
                return outcome;
            }
        }
    }

    fn complain(&self, what: &str) {
        self.complaints.say(format!("{} {what}", self.client.settings.shown_url()));
    }
}
