//! What a trace leaves out on purpose: unsampled chunks, pauses, captured chunks, expired segments, and all that is
//! around an excerpt. None is loss.

use crate::model::{Recording, Trace};

impl Trace {
    /// What was left out on purpose, one sentence each.
    pub fn omissions(&self) -> Vec<String> {
        let by_recording: Vec<_> = self.recordings.iter().map(omissions_of).collect();
        let is_common = |omission: &String| {
            by_recording.len() > 1 && by_recording.iter().all(|own| own.contains(omission))
        };
        let mut sentences = Vec::new();
        if self.is_partly_read() {
            sentences.push(
                "only the rows around the chosen steps or times were read and judged; `check` reads everything".into(),
            );
        }
        for omission in by_recording.iter().take(1).flatten().filter(|omission| is_common(omission)) {
            sentences.push(format!("every rank: {omission}"));
        }
        for (recording, own) in self.recordings.iter().zip(&by_recording) {
            for omission in own.iter().filter(|omission| !is_common(omission)) {
                sentences.push(format!("rank {}: {omission}", recording.rank));
            }
        }
        for open in self.front_ends.iter().filter_map(|front_end| front_end.open.as_ref()) {
            if open.segment > 0 && !open.pt_excerpt {
                sentences.push(format!(
                    "a front end: {} earlier segment(s) expired or not given, which held {} request rows",
                    open.segment, open.pt_request_rows
                ));
            }
        }
        sentences
    }
}

fn omissions_of(recording: &Recording) -> Vec<String> {
    let Some(open) = &recording.open else { return Vec::new() };
    let counts = recording.final_counts();
    let mut omissions = Vec::new();
    if let Some(sample) = open.sample
        && sample < 1.0
    {
        let mut sentence = format!("sampled {}% of the chunks", (sample * 1e8).round() / 1e6);
        if let Some(chunks) = counts.and_then(|counts| counts.pt_unsampled_chunks) {
            sentence += &format!(", which left out {chunks}");
        }
        if recording.inventory.unsampled_chunks > 0 {
            sentence += "; their totals are kept";
        }
        omissions.push(sentence);
    }
    let pauses = recording.pauses.iter().filter(|&&(_, is_paused)| is_paused).count();
    if pauses > 0 {
        let mut sentence = format!("paused {pauses} time(s)");
        if let Some(chunks) = counts.and_then(|counts| counts.pt_paused_chunks) {
            sentence += &format!(", which left out {chunks} chunk(s)");
        }
        omissions.push(sentence);
    }
    omissions.extend(captured_chunks(recording));
    if open.pt_excerpt {
        omissions.push("an excerpt, with only the chunks that were chosen".into());
    } else if open.segment > 0 {
        let mut sentence = format!(
            "{} earlier segment(s) expired or not given, which held {} spans",
            open.segment, open.written
        );
        if open.lost > 0 {
            sentence += &format!(" and counted {} as lost", open.lost);
        }
        omissions.push(sentence);
    }
    if recording.copied_segments > 0 {
        omissions.push(format!("{} file(s) given twice, and read once", recording.copied_segments));
    }
    omissions
}

fn captured_chunks(recording: &Recording) -> Option<String> {
    let profiled = recording.inventory.profiled_chunks;
    let delayed = recording.inventory.delayed_chunks;
    (profiled + delayed > 0).then(|| {
        format!(
            "a kernel capture profiled {profiled} chunk(s) and held up {delayed}; they are in the totals, but \
             left out of causes, waits, `fit` and `diff`"
        )
    })
}

/// What follows from judging chunks in so many portions.
pub(crate) fn chunks_in_portions(count: usize) -> Option<String> {
    (count > 1).then(|| {
        format!(
            "to save memory, the chunks were judged in {count} portions, each from all over the run. Counts, totals \
             and percentiles are exact, but causes, growth and expected times are estimates from a portion at a time"
        )
    })
}

/// The same for requests.
pub(crate) fn requests_in_portions(count: usize) -> Option<String> {
    (count > 1).then(|| {
        format!(
            "to save memory, the requests were explained in {count} portions. The cost of a cache miss is estimated \
             from the chunks near a request's own"
        )
    })
}
