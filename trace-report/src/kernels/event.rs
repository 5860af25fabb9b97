//! One entry of a profiler file's `traceEvents`, as far as it is of use.

use jiter::{Jiter, JiterError, Peek};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Category {
    Kernel,
    /// A copy or a memset on the device.
    Copy,
    /// A call of the driver, which may have launched kernels.
    Launch,
    Operator,
    /// What `record_function` marks, as our spans do in a capture.
    Range,
}

impl Category {
    /// The capitalised ones are those of PyTorch 1.
    fn of(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"kernel" | b"Kernel" => Self::Kernel,
            b"gpu_memcpy" | b"gpu_memset" | b"Memcpy" | b"Memset" => Self::Copy,
            b"cpu_op" | b"Operator" => Self::Operator,
            b"user_annotation" => Self::Range,
            _ if name.ends_with(b"_runtime") || name.ends_with(b"_driver") || name == b"Runtime" => {
                Self::Launch
            }
            _ => return None,
        })
    }
}

/// One is used for every entry in turn, so that nothing is allocated.
#[derive(Default)]
pub(super) struct Event {
    /// `None` if it is of no use.
    pub(super) category: Option<Category>,
    /// Without a start and an end, nothing else of it is kept.
    pub(super) has_times: bool,
    /// As it is written, without its quotes.
    pub(super) name: Vec<u8>,
    /// Its `pid` and `tid`, each of which may be a number or a string.
    pub(super) thread: [Vec<u8>; 2],
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    /// What ties a kernel to its launch.
    pub(super) correlation: Option<u64>,
}

impl Event {
    pub(super) fn read(&mut self, json: &mut Jiter<'_>) -> Result<(), JiterError> {
        self.category = None;
        self.correlation = None;
        if json.peek()? != Peek::Object {
            return json.next_skip();
        }
        let mut category = None;
        let mut is_complete = false;
        let mut name: &[u8] = b"";
        let mut thread = [name; 2];
        let mut start: &[u8] = b"";
        let mut duration: &[u8] = b"";
        let mut next = json.next_object_bytes()?;
        while let Some(key) = next {
            match key {
                b"ph" => is_complete = text(json)? == b"X",
                b"cat" => category = Category::of(text(json)?),
                b"name" => name = text(json)?,
                b"pid" => thread[0] = id(json)?,
                b"tid" => thread[1] = id(json)?,
                b"ts" => start = text(json)?,
                b"dur" => duration = text(json)?,
                b"args" => self.correlation = correlation(json)?,
                _ => json.next_skip()?,
            }
            next = json.next_key_bytes()?;
        }
        self.category = category.filter(|_| is_complete);
        let times = self.category.and_then(|_| nanoseconds(start).zip(nanoseconds(duration)));
        self.has_times = times.is_some();
        if let Some((start_ns, duration_ns)) = times {
            self.start_ns = start_ns;
            self.end_ns = start_ns.saturating_add(duration_ns.max(0));
            name.clone_into(&mut self.name);
            thread[0].clone_into(&mut self.thread[0]);
            thread[1].clone_into(&mut self.thread[1]);
        }
        Ok(())
    }
}

/// Any value as it is written, and a string without its quotes.
pub(super) fn text<'a>(json: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let peek = json.peek()?;
    let start = json.current_index();
    json.known_skip(peek)?;
    let written = json.slice_to_current(start);
    Ok(if peek == Peek::String { &written[1..written.len() - 1] } else { written })
}

/// The same for a value that is only compared. Some tools write `1` as `1.0`.
fn id<'a>(json: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let written = text(json)?;
    Ok(written.strip_suffix(b".0").unwrap_or(written))
}

fn correlation(json: &mut Jiter<'_>) -> Result<Option<u64>, JiterError> {
    if json.peek()? != Peek::Object {
        return json.next_skip().map(|()| None);
    }
    let mut found = None;
    let mut next = json.next_object_bytes()?;
    while let Some(key) = next {
        if key == b"correlation" {
            found = str::from_utf8(id(json)?).ok().and_then(|number| number.parse().ok());
        } else {
            json.next_skip()?;
        }
        next = json.next_key_bytes()?;
    }
    Ok(found)
}

/// From microseconds. A float could not hold a time since 1970 to the nanosecond.
fn nanoseconds(microseconds: &[u8]) -> Option<i64> {
    let microseconds = str::from_utf8(microseconds).ok()?;
    let rounded = |number: &str| Some(number.parse::<f64>().ok().filter(|us| us.abs() < 9e15)? * 1e3);
    let point = microseconds.find('.').unwrap_or(microseconds.len());
    let (whole, fraction) = microseconds.split_at(point);
    if microseconds.contains(['e', 'E', '-']) {
        return Some(rounded(microseconds)?.round() as i64);
    }
    let fraction_ns = if fraction.is_empty() { 0.0 } else { rounded(fraction)? };
    whole.parse::<i64>().ok()?.checked_mul(1000)?.checked_add(fraction_ns.round() as i64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_are_exact_however_they_are_written() {
        let written =
            ["1682725898240982.123", "105.0", "7", "1.5e3", "-2.5", "0.0004999", "NaN", "1e300", ""];
        let expected = [
            Some(1682725898240982123),
            Some(105_000),
            Some(7000),
            Some(1_500_000),
            Some(-2500),
            Some(0),
            None,
            None,
            None,
        ];
        assert_eq!(written.map(|text| super::nanoseconds(text.as_bytes())), expected);
    }
}
