//! Reads a JSON text of any length one value at a time.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};

use super::flaw::Flaw;
use crate::source::Blocks;

const MAX_VALUE_BYTES: usize = 16 << 20;

pub(super) struct JsonStream {
    blocks: Blocks,
    block: Vec<u8>,
    text: Vec<u8>,
    /// How much of `text` has been used.
    used: usize,
    /// How many bytes came before `text`.
    dropped: u64,
}

impl JsonStream {
    pub(super) fn new(blocks: Blocks) -> Result<Self, Flaw> {
        let mut stream = Self { blocks, block: Vec::new(), text: Vec::new(), used: 0, dropped: 0 };
        stream.read_more()?;
        if stream.text.starts_with("\u{feff}".as_bytes()) {
            stream.used = "\u{feff}".len();
        }
        Ok(stream)
    }

    /// False at the end.
    fn read_more(&mut self) -> Result<bool, Flaw> {
        if !self.blocks.next_into(&mut self.block) {
            return self.blocks.error.take().map_or(Ok(false), |error| Err(Flaw::Unreadable(error)));
        }
        self.dropped += self.used as u64;
        self.text.drain(..std::mem::take(&mut self.used));
        self.text.extend(&self.block);
        Ok(true)
    }

    /// The next byte that is no white space.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Flaw> {
        loop {
            self.used = self.text.len() - self.text[self.used..].trim_ascii_start().len();
            if self.used < self.text.len() || !self.read_more()? {
                return Ok(self.text.get(self.used).copied());
            }
        }
    }

    /// Passes over this punctuation if it is next.
    pub(super) fn take(&mut self, mark: u8) -> Result<bool, Flaw> {
        let is_next = self.peek()?.ok_or_else(|| self.cut_short())? == mark;
        self.used += usize::from(is_next);
        Ok(is_next)
    }

    pub(super) fn expect(&mut self, mark: u8) -> Result<(), Flaw> {
        if self.take(mark)? {
            Ok(())
        } else {
            Err(self.damaged(0, format!("expected `{}`", char::from(mark))))
        }
    }

    /// Calls `read` for each entry of an array or object whose opening bracket has been taken.
    pub(super) fn for_each_entry(
        &mut self,
        closing: u8,
        mut read: impl FnMut(&mut Self) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        // Some writers leave a comma after the last.
        while !self.take(closing)? {
            read(self)?;
            if !self.take(b',')? {
                return self.expect(closing);
            }
        }
        Ok(())
    }

    /// `parse` reads one value, and is called again if it has not all come yet.
    pub(super) fn value<T>(
        &mut self,
        mut parse: impl FnMut(&mut Jiter<'_>) -> Result<T, JiterError>,
    ) -> Result<T, Flaw> {
        loop {
            let rest = &self.text[self.used..];
            let mut json = Jiter::new(rest).with_allow_inf_nan();
            match parse(&mut json) {
                // A number may go on in the next block.
                Ok(value) if json.current_index() < rest.len() => {
                    self.used += json.current_index();
                    return Ok(value);
                }
                Err(error) if !is_at_end(&error) => {
                    return Err(self.damaged(error.index, error.error_type.to_string()));
                }
                _ if rest.len() > MAX_VALUE_BYTES => {
                    return Err(Flaw::PastLimit(format!("an entry of over {} MiB", MAX_VALUE_BYTES >> 20)));
                }
                _ => {}
            }
            if !self.read_more()? {
                return Err(self.cut_short());
            }
        }
    }

    /// Reading to the end also checks a compressed file's checksum.
    pub(super) fn finish(mut self) -> Result<(), Flaw> {
        match self.peek()? {
            None => Ok(()),
            Some(_) => Err(self.damaged(0, "more follows the end of the trace".into())),
        }
    }

    fn cut_short(&self) -> Flaw {
        Flaw::CutShort(self.dropped + self.text.len() as u64)
    }

    fn damaged(&self, ahead: usize, cause: String) -> Flaw {
        Flaw::Damaged { at: self.dropped + (self.used + ahead) as u64, cause }
    }
}

fn is_at_end(error: &JiterError) -> bool {
    use JsonErrorType::*;
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}
