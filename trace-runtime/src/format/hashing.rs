//! Keeps request ids out of traces.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// The first 24 hex digits of the SHA-256, or with a key the HMAC-SHA-256, of `run:id`.
pub fn request_hash(run: &str, key: Option<&[u8]>, id: &str) -> String {
    let text = format!("{run}:{id}");
    let digest = match key {
        Some(key) => {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(text).finalize().into_bytes()
        }
        None => Sha256::digest(text),
    };
    hex(&digest[..12])
}

/// Bytes as lower-case hex digits.
pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
