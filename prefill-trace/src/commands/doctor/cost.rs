//! What a CUDA span costs, beside a bare pair of event records. The arms alternate within a run.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use trace_report::__private::median;
use trace_runtime::__private::schema::key;
use trace_runtime::span;

use super::finding::{Finding, Status};
use super::gpu::{Gpu, ns_between};
use super::scratch::Scratch;

pub(super) const ROUNDS: usize = 21;
/// Few enough that the driver's launch queue never fills.
const BURST: usize = 200;

pub(super) fn ns_per_call(calls: usize, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    Ok(began.elapsed().as_nanos() as f64 / calls as f64)
}

/// The median of each arm, after a round that warms them up.
pub(super) fn alternate<const ARMS: usize>(
    mut round: impl FnMut() -> Result<[f64; ARMS]>,
) -> Result<[f64; ARMS]> {
    let rounds = (0..=ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|arm| median(rounds[1..].iter().map(|round| round[arm]))))
}

type Work<'a> = &'a dyn Fn() -> Result<()>;

/// Wraps work in a pair of events, a different pair each time, as a tracer must.
fn bare_pairs(gpu: &Gpu) -> Result<impl FnMut(Work) -> Result<()>> {
    let pairs = (0..BURST).map(|_| Ok((gpu.event()?, gpu.event()?))).collect::<Result<Vec<_>>>()?;
    let mut next = (0..BURST).cycle();
    Ok(move |work: Work| {
        let (start, end) = &pairs[next.next().unwrap_or(0)];
        gpu.record(start, &gpu.main)?;
        work()?;
        gpu.record(end, &gpu.main)
    })
}

fn traced(gpu: &Gpu, work: Work) -> Result<()> {
    let _span = span!("s", layer = 3, k = 2048, stream = gpu.main);
    work()
}

/// Spans that follow each other at once would share events, and cost less than most do.
fn without_sharing() -> Result<Scratch> {
    Scratch::changing(|settings| settings.share_events = false)
}

pub(super) fn on_the_host(gpu: &Gpu) -> Result<Finding> {
    let scratch = without_sharing()?;
    let mut bare = bare_pairs(gpu)?;
    let burst = |call: &mut dyn FnMut() -> Result<()>| {
        let ns = ns_per_call(BURST, call)?;
        gpu.main.synchronize()?;
        scratch.flush()?;
        anyhow::Ok(ns)
    };
    let no_work = || Ok(());
    let [bare_ns, span_ns] = alternate(|| {
        let bare_ns = burst(&mut || bare(&no_work))?;
        let span_ns = burst(&mut || traced(gpu, &no_work))?;
        Ok([bare_ns, span_ns])
    })?;
    // This fails unless the spans really were timed with events.
    scratch.numbers("s", key::CUDA_MS)?;
    let ratio = span_ns / bare_ns;
    let detail =
        format!("a span takes {span_ns:.0} ns, a bare pair of records {bare_ns:.0} ns: {ratio:.2} times");
    Ok(Finding::new(Status::Measured, detail)
        .with("span_ns", span_ns)
        .with("bare_ns", bare_ns)
        .with("ratio", ratio))
}

pub(super) fn on_the_gpu(gpu: &Gpu) -> Result<Finding> {
    let scratch = without_sharing()?;
    let mut bare = bare_pairs(gpu)?;
    let start = gpu.event()?;
    let end = gpu.event()?;
    let kernel = || gpu.launch(&gpu.main, Duration::from_micros(5));
    let mut head_start = Duration::from_millis(10);
    // The burst is queued behind a long kernel, so the GPU never waits for the host.
    let mut burst = |call: &mut dyn FnMut() -> Result<()>| loop {
        gpu.launch(&gpu.main, head_start)?;
        gpu.record(&start, &gpu.main)?;
        (0..BURST).try_for_each(|_| call())?;
        gpu.record(&end, &gpu.main)?;
        let was_ahead = !start.try_is_complete()?;
        let ns = ns_between(&start, &end)? / BURST as f64;
        scratch.flush()?;
        if was_ahead {
            return Ok(ns);
        }
        head_start += head_start / 2;
        ensure!(head_start < Duration::from_secs(1), "the host cannot get ahead of the GPU");
    };
    let [plain_ns, bare_ns, span_ns] = alternate(|| {
        let plain_ns = burst(&mut || kernel())?;
        let bare_ns = burst(&mut || bare(&kernel))?;
        let span_ns = burst(&mut || traced(gpu, &kernel))?;
        Ok([plain_ns, bare_ns, span_ns])
    })?;
    let bare_ns = bare_ns - plain_ns;
    let span_ns = span_ns - plain_ns;
    let detail =
        format!("a span adds {span_ns:.0} ns between kernels, a bare pair of records {bare_ns:.0} ns");
    Ok(Finding::new(Status::Measured, detail).with("span_ns", span_ns).with("bare_ns", bare_ns))
}

pub(super) fn of_polling(gpu: &Gpu) -> Result<Finding> {
    let scratch = Scratch::new()?;
    let launches = |is_polled: bool| {
        let pending = is_polled.then(|| span!("pending", stream = gpu.side));
        gpu.launch(&gpu.side, Duration::from_millis(40))?;
        drop(pending);
        // Long enough for the poller to wake several times.
        let began = Instant::now();
        let mut bursts = Vec::new();
        while bursts.is_empty() || began.elapsed() < Duration::from_millis(25) {
            bursts.push(ns_per_call(BURST, || gpu.launch(&gpu.main, Duration::ZERO))?);
            gpu.main.synchronize()?;
        }
        gpu.side.synchronize()?;
        scratch.flush()?;
        anyhow::Ok(bursts.iter().sum::<f64>() / bursts.len() as f64)
    };
    let [idle_ns, polled_ns] = alternate(|| Ok([launches(false)?, launches(true)?]))?;
    let detail =
        format!("a launch takes {polled_ns:.0} ns while the poller runs, and {idle_ns:.0} ns otherwise");
    Ok(Finding::new(Status::Measured, detail).with("polled_ns", polled_ns).with("idle_ns", idle_ns))
}
