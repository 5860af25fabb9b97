//! Numbers, as people type them.

use std::ops::RangeInclusive;

/// `4`, `4-7`, or `100-` for all from 100 on.
pub fn range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    const HINT: &str = "use a number, or a range such as 4-7 or 100-";
    let number = |text: &str| text.trim().parse().map_err(|_| HINT);
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first = number(first)?;
    let last = if last.is_empty() { u64::MAX } else { number(last)? };
    if first <= last { Ok(first..=last) } else { Err(HINT) }
}

/// A number that is not negative, with or without its unit.
pub fn amount(unit: char) -> impl Fn(&str) -> Result<f64, &'static str> + Clone {
    move |text| {
        let number = text.strip_suffix(unit).unwrap_or(text).parse().ok();
        number.filter(|number| (0.0..1e9).contains(number)).ok_or("use a number that is not negative")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_may_be_one_number_or_have_no_end() {
        assert_eq!(["4", "4-7", "100-"].map(range), [Ok(4..=4), Ok(4..=7), Ok(100..=u64::MAX)]);
        for text in ["", "-3", "7-4", "a"] {
            assert!(range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_amount_takes_only_its_own_unit() {
        let percent = amount('%');
        assert_eq!(
            ["2.5%", "0", "2s", "-1", "nan"].map(|text| percent(text).ok()),
            [Some(2.5), Some(0.0), None, None, None]
        );
    }
}
