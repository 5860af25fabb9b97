//! Reads a range of a service's file. If the connection breaks, as when the service restarts, it goes on from the
//! byte that it had reached.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::link::{Bytes, Fault, Link};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Download {
    link: Arc<Link>,
    name: String,
    inode: u64,
    /// What is yet to come.
    range: Range<u64>,
    body: Option<Bytes>,
    /// When the first request failed, of those since the last byte.
    failing_since: Option<Instant>,
}

impl Download {
    /// A file that has been deleted since it was listed is `NotFound`, as on a disk.
    pub(super) fn start(link: Arc<Link>, name: &str, inode: u64, range: Range<u64>) -> io::Result<Self> {
        let mut download = Self { link, name: name.into(), inode, range, body: None, failing_since: None };
        while download.body.is_none() && !download.range.is_empty() {
            match download.request() {
                Ok(body) => download.body = Some(body),
                Err(Fault::Absent(_)) => return Err(ErrorKind::NotFound.into()),
                Err(fault) => download.wait_out(fault)?,
            }
        }
        Ok(download)
    }

    fn request(&self) -> Result<Bytes, Fault> {
        let name = utf8_percent_encode(&self.name, NON_ALPHANUMERIC);
        let Range { start, end } = self.range;
        self.link.get(&format!("/v1/files/{name}?start={start}&end={end}&inode={}", self.inode))
    }

    fn wait_out(&mut self, fault: Fault) -> io::Result<()> {
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        let fault = match fault {
            Fault::Passing(_) if since.elapsed() < self.link.timeout => {
                std::thread::sleep(RETRY_INTERVAL);
                return Ok(());
            }
            Fault::Passing(cause) => Fault::Lasting(format!(
                "it was cut off while {} was read, and did not come back within {:?}: {cause}",
                self.name, self.link.timeout
            )),
            Fault::Absent(_) => {
                Fault::Lasting(format!("{} was deleted while it was read; try again", self.name))
            }
            lasting => lasting,
        };
        Err(self.link.fail(fault))
    }

    fn read_once(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        let mut body = self.body.take().map_or_else(|| self.request(), Ok)?;
        let wanted = buffer.len().min((self.range.end - self.range.start).try_into().unwrap_or(usize::MAX));
        let length = body.read(&mut buffer[..wanted]).map_err(|error| self.link.interrupted(error))?;
        if length == 0 {
            return Err(Fault::Lasting(format!("{} was shortened while it was read; try again", self.name)));
        }
        self.range.start += length as u64;
        if self.range.is_empty() {
            // A connection serves again only once its body's end has been seen.
            let _ = body.read(&mut [0]);
        }
        self.body = Some(body);
        Ok(length)
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.range.is_empty() && !buffer.is_empty() {
            match self.read_once(buffer) {
                Ok(length) => {
                    self.failing_since = None;
                    return Ok(length);
                }
                Err(fault) => self.wait_out(fault)?,
            }
        }
        Ok(0)
    }
}

/// A body that cannot be resumed.
pub(super) struct Unresumable {
    pub(super) link: Arc<Link>,
    pub(super) body: Bytes,
}

impl Read for Unresumable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer).map_err(|error| self.link.fail(self.link.interrupted(error)))
    }
}
