//! What a trace leaves out on purpose: unsampled chunks, pauses and expired segments. None is loss.

use crate::model::{Recording, Trace};

impl Recording {
    /// Whether it has a reason to lack this step.
    pub(crate) fn omits(&self, step: u64) -> bool {
        let is_paused =
            self.pauses.range(..=(step, true)).next_back().is_some_and(|&(_, is_paused)| is_paused);
        is_paused || self.began_in_expired_segment(step)
    }

    /// Whether the step comes before the first chunk that is known to be here whole.
    pub(crate) fn began_in_expired_segment(&self, step: u64) -> bool {
        let is_unbroken = |chunk: &&crate::model::Chunk| chunk.has_begun && chunk.has_ended;
        self.expired_segments() > 0
            && self.chunks.iter().find(is_unbroken).is_none_or(|first| step < first.step)
    }

    fn omissions(&self) -> Vec<String> {
        let (mut omissions, Some(open)) = (Vec::new(), &self.open) else { return Vec::new() };
        let counted = |chunks: Option<u64>| {
            chunks.map(|chunks| format!(", which left out {chunks}")).unwrap_or_default()
        };
        if let Some(sample) = open.sample.filter(|&sample| sample < 1.0) {
            let unsampled = counted(self.final_counts().and_then(|close| close.pt_unsampled_chunks));
            omissions.push(format!("sampled {}% of the chunks{unsampled}", (sample * 1e8).round() / 1e6));
        }
        if let pauses @ 1.. = self.pauses.iter().filter(|&&(_, is_paused)| is_paused).count() {
            let paused = self.final_counts().and_then(|close| close.pt_paused_chunks);
            omissions.push(format!(
                "paused {pauses} time(s){}{}",
                counted(paused),
                paused.map_or("", |_| " chunk(s)")
            ));
        }
        if open.segment > 0 {
            let lost =
                if open.lost > 0 { format!(" and counted {} as lost", open.lost) } else { String::new() };
            omissions.push(format!(
                "{} earlier segment(s) expired or not given, which held {} spans{lost}",
                open.segment, open.written
            ));
        }
        if self.copied_segments > 0 {
            omissions.push(format!("{} file(s) given twice, and read once", self.copied_segments));
        }
        omissions
    }
}

impl Trace {
    /// What was left out on purpose, one sentence each.
    pub fn omissions(&self) -> Vec<String> {
        let each: Vec<_> =
            self.recordings.iter().map(|recording| (recording.rank, recording.omissions())).collect();
        let is_common =
            |omission: &String| each.len() > 1 && each.iter().all(|(_, own)| own.contains(omission));
        let common = each[0]
            .1
            .iter()
            .filter(|omission| is_common(omission))
            .map(|omission| format!("every rank: {omission}"));
        let own = each.iter().flat_map(|(rank, own)| {
            own.iter()
                .filter(|omission| !is_common(omission))
                .map(move |omission| format!("rank {rank}: {omission}"))
        });
        common.chain(own).collect()
    }
}
