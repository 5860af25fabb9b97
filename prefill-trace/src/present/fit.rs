//! The layout of `fit`.

use std::collections::BTreeMap;

use trace_report::{Axis, Fit, Limit, PhaseFit, Prediction};

use super::document::{Document, Table};
use super::figures::*;

pub(crate) fn fit(fit: &Fit, predict: Option<u64>) -> Document {
    let mut document = Document::default();
    document.problems(&fit.problems);
    let mut summary = match fit.median_chunk_tokens {
        Some(tokens) => format!(
            "Fitted {}, with a median of {tokens} new tokens and prefixes up to {}.",
            counted(fit.chunks, "chunk"),
            fit.max_prefix_tokens
        ),
        None => "There is no whole chunk with a prefilling request, so there is nothing to fit.".into(),
    };
    if fit.left_out_chunks > 0 {
        summary += &format!(" Left out {} as damaged or failed.", counted(fit.left_out_chunks, "chunk"));
    }
    if fit.captured_chunks > 0 {
        summary +=
            &format!(" Left out {} that a kernel capture slowed.", counted(fit.captured_chunks, "chunk"));
    }
    document.say(summary);
    document.list("Read the figures with care:", fit.limits.iter().filter_map(limit).collect());
    let row = |phase: &PhaseFit| {
        let interval = phase.low_ms_per_100k_prefix.zip(phase.high_ms_per_100k_prefix);
        vec![
            phase.phase.clone(),
            or_dash(phase.ms_at_no_prefix, ms),
            or_dash(phase.ms_per_100k_prefix, ms),
            or_dash(interval, |(low, high)| format!("{} to {}", ms(low), ms(high))),
            or_dash(phase.r2, |r2| format!("{r2:.3}")),
            phase.outliers.to_string(),
        ]
    };
    for clock in CLOCKS {
        let rows = fit.phases.iter().filter(|phase| phase.clock == clock && phase.note.is_none()).map(row);
        let header = ["phase", "ms at no prefix", "ms per 100K", "95% interval", "r2", "outliers"];
        document.table(
            title(clock, "against prefix, for a chunk of that size on a rank"),
            Table::new(header, rows),
        );
    }
    let mut unfitted = BTreeMap::<_, Vec<_>>::new();
    for phase in &fit.phases {
        if let Some(note) = &phase.note {
            unfitted.entry(note).or_default().push(&phase.phase);
        }
    }
    for (note, phases) in unfitted {
        document.say(format!("No figure for {}: {note}.", some_of(phases)));
    }
    match (&fit.prediction, predict) {
        (Some(prediction), _) => predicted(&mut document, prediction),
        (None, Some(_)) => {
            document.say("No prediction: it needs a figure for chunk.total that gives a positive time.")
        }
        (None, None) => {}
    }
    document
}

fn limit(limit: &Limit) -> Option<String> {
    const MODELLED: &str = "has a model of its own, and the table is for the longest prefix.";
    Some(match limit {
        Limit::Paths { phases } => format!("Only some chunks ran {}. Each path {MODELLED}", some_of(phases)),
        Limit::Knee { axis, tokens } => {
            let unit = if *axis == Axis::Context { "tokens of context" } else { "new tokens" };
            format!("The cost changes its course at about {tokens} {unit}. Each side {MODELLED}")
        }
        Limit::Drift { factor } => {
            format!("Like chunks took {factor:.2} times as long at the end of the run. The figures are for its start.")
        }
        Limit::PrefixFollowsTime => {
            "The prefix grew only with time, so a machine that slowed down would look the same. Run a second prompt.".into()
        }
        _ => return None,
    })
}

fn predicted(document: &mut Document, prediction: &Prediction) {
    let Prediction { tokens, total_ms, low_ms, high_ms, times_measured, clock, .. } = *prediction;
    let kind = match prediction.extrapolation {
        true => format!("EXTRAPOLATION to {times_measured:.1} times the longest context that was measured"),
        false => "Estimate within the measured contexts".into(),
    };
    let dominant =
        prediction.dominant_phase.as_ref().map(|phase| format!(" The largest part is {}.", owner(phase)));
    document.say(format!(
        "{kind}: a prompt of {tokens} tokens takes {} ms of {} ({} to {} if the model holds there).{}",
        ms(total_ms),
        time_on(clock),
        ms(low_ms),
        ms(high_ms),
        dominant.unwrap_or_default()
    ));
    match (prediction.stages, prediction.stage_overlap_percent) {
        (..2, _) => {}
        (stages, Some(overlap)) => document.say(format!(
            "That is through {stages} pipeline stages, which overlap by {overlap:.0}%, as they did in this run."
        )),
        (stages, None) => document.say(format!(
            "That is through {stages} pipeline stages, one after another. No prompt here shows how far they overlap."
        )),
    }
    let rows = prediction
        .phases
        .iter()
        .take(8)
        .map(|part| vec![owner(&part.phase).into(), ms(part.self_ms), percent(part.percent)]);
    document.table("Its largest parts", Table::new(["phase", "self ms", "%"], rows));
}
