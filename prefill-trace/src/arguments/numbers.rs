//! Numbers, as people type them.

pub(crate) use trace_report::__private::spelling::{amount, range};

/// A count of tokens, in which `K` is a thousand and `M` a million.
pub(crate) fn tokens(text: &str) -> Result<u64, &'static str> {
    let scientific = text.to_ascii_lowercase().replace('_', "").replace('k', "e3").replace('m', "e6");
    match scientific.parse::<f64>() {
        Ok(count) if (1.0..1e12).contains(&count) => Ok(count as u64),
        _ => Err("use a count such as 400000, 400K or 1M"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_suffixes_are_decimal() {
        assert_eq!(["400K", "1.5m", "8_192"].map(tokens), [Ok(400_000), Ok(1_500_000), Ok(8192)]);
        assert!(tokens("0").is_err());
    }
}
