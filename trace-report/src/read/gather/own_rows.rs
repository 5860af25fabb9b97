//! Takes in the rows that start a segment, or that tell of a request or of a chunk's evidence.

use super::{Gatherer, Shared};
use crate::model::Chunk;
use crate::model::control::{Open, RequestRow};
use crate::read::{unsampled, weight};
use crate::row::EvidenceRow;

impl Gatherer<'_> {
    pub(super) fn start_segment(&mut self, open: &Open) {
        self.segment = open.segment;
        self.last_segment = self.last_segment.max(open.segment);
        let recording = &mut self.recording;
        recording.lost_at_end = recording.lost_at_end.or(open.pt_lost_at_end);
        recording.request_rows_lost_at_end =
            open.pt_request_rows_lost.unwrap_or(recording.request_rows_lost_at_end);
        if recording.open.as_ref().is_none_or(|earliest| open.segment < earliest.segment) {
            recording.open = Some(open.clone());
            recording.unix_offset_ns =
                (open.unix_ns > 0).then(|| open.unix_ns.wrapping_sub(open.host_start_ns));
        }
    }

    pub(super) fn add_request(&mut self, row: &RequestRow, shared: &mut Shared) {
        self.note_time(row.host_start_ns);
        let is_in_window = self.is_in_window(row.host_start_ns);
        let inventory = &mut self.recording.inventory;
        inventory.add_work(row.host_start_ns, is_in_window);
        inventory.request_rows += 1;
        inventory.has_followed |= self.followed.as_ref().is_some_and(|followed| followed.is_in(row));
        if let Some(event) = row.state.filter(|event| !inventory.request_events.contains(event)) {
            inventory.request_events.push(event);
        }
        self.recording.requests.push(row.clone());
        shared.weight += weight::REQUEST_ROW;
    }

    pub(super) fn add_evidence(
        &mut self,
        index: Option<usize>,
        step: Option<u64>,
        row: &EvidenceRow,
        shared: &mut Shared,
    ) {
        let evidence = Some(Box::new(row.evidence.clone()));
        if let Some((total, step)) = row.unsampled.as_ref().zip(step) {
            let mut chunk = Chunk { evidence, ..self.new_chunk(step, total.host_start_ns) };
            unsampled::set_total(&mut chunk, total);
            self.describe(&mut chunk, &total.batch, &mut shared.members);
            self.note_time(total.host_start_ns);
            self.chunk_count += 1;
            shared.weight += weight::of_chunk(&chunk);
            self.recording.unsampled.push(chunk);
        } else if let Some(index) = index {
            self.recording.chunks[index].evidence = evidence;
        }
    }
}
