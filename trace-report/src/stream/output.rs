//! Writes a kept row as its own text, with what lets it stand alone.

use jiff::Timestamp;
use jiter::{Jiter, JiterError};
use memchr::memmem;
use trace_runtime::__private::schema::key::spelt;

use crate::row::{Body, Row};

const RECORDING: &[u8] = br#","pt_recording":"#;

/// What is added to a row.
pub(super) struct Stamp<'a> {
    /// Its `run` and `pt_recording`, as JSON.
    pub(super) names: Option<&'a [String; 2]>,
    pub(super) unix_ns: Option<u64>,
}

pub(super) struct Output {
    fields: Vec<String>,
    /// The last whole second that was written, and its text.
    second: (u64, String),
}

impl Output {
    pub(super) fn new(fields: Vec<String>) -> Self {
        Self { fields, second: (u64::MAX, String::new()) }
    }

    /// `line` ends in its closing brace.
    pub(super) fn write(&mut self, line: &[u8], row: &Row, stamp: Stamp<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&line[..line.len() - 1]);
        // These rows may have been saved from an earlier answer.
        let is_stamped = row.run.is_some() && memmem::find(line, RECORDING).is_some();
        if let Some([run, recording]) = stamp.names.filter(|_| !is_stamped) {
            if row.run.is_none() {
                out.extend_from_slice(spelt::RUN);
                out.extend_from_slice(run.as_bytes());
            }
            out.extend_from_slice(RECORDING);
            out.extend_from_slice(recording.as_bytes());
            if let Some(unix_ns) = stamp.unix_ns {
                self.write_time(unix_ns, out);
            }
        }
        out.extend_from_slice(b"}\n");
        // A loss is never hidden, whatever was asked for.
        if !self.fields.is_empty() && !matches!(row.body, Body::Gap(_)) {
            let whole = out.split_off(start);
            // The line has been parsed once already.
            let _ = self.write_fields(&whole, out);
        }
    }

    /// As an export writes it, to the nearest microsecond.
    fn write_time(&mut self, unix_ns: u64, out: &mut Vec<u8>) {
        let microseconds = unix_ns.saturating_add(500) / 1000;
        let second = microseconds / 1_000_000;
        if self.second.0 != second {
            let time = Timestamp::from_second(second as i64).unwrap_or_default();
            self.second = (second, time.strftime("\"%Y-%m-%dT%H:%M:%S.").to_string());
        }
        out.extend_from_slice(spelt::PT_TIME);
        out.extend_from_slice(self.second.1.as_bytes());
        out.extend([100_000, 10_000, 1000, 100, 10, 1].map(|unit| b'0' + (microseconds / unit % 10) as u8));
        out.extend_from_slice(b"Z\"");
    }

    fn write_fields(&self, line: &[u8], out: &mut Vec<u8>) -> Result<(), JiterError> {
        let mut json = Jiter::new(line).with_allow_inf_nan();
        let is_wanted = |name: &str| self.fields.iter().any(|field| field == name);
        let mut kept = Vec::new();
        let mut start = 0;
        let mut next = json.next_object()?.map(is_wanted);
        while let Some(is_kept) = next {
            json.next_skip()?;
            let end = json.current_index();
            if is_kept {
                // It has the brace or the comma before it.
                kept.push(&line[start..end].trim_ascii_start()[1..]);
            }
            start = end;
            next = json.next_key()?.map(is_wanted);
        }
        if !kept.is_empty() {
            out.push(b'{');
            out.extend(kept.join(&b','));
            out.extend_from_slice(b"}\n");
        }
        Ok(())
    }
}
