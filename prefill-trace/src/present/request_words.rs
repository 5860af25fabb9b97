//! Requests in plain words.

use trace_report::__private::{
    SHORT_HASH_DIGITS, largest_part, local_time, notable_blame, notable_unseen_wait,
};
use trace_report::{Part, Request, RequestState, RequestSummary, WaitedBehind};

use super::figures::{counted, ms};

const MAX_BLAMED: usize = 3;

/// Enough of a hash for `--request`. Flat rows may have any text in its place.
pub(super) fn short(hash: &str) -> &str {
    let is_hash = hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    hash.get(..SHORT_HASH_DIGITS).filter(|_| is_hash).unwrap_or(hash)
}

/// What tables and charts call it.
pub(super) fn name(part: Part) -> &'static str {
    match part {
        Part::FrontEnd => "front end",
        Part::Queue => "queue",
        Part::KvWait => "KV wait",
        Part::Compute => "compute",
        Part::BetweenChunks => "between chunks",
        Part::Sampling => "sampling",
    }
}

fn activity(part: Part) -> &'static str {
    match part {
        Part::FrontEnd => "in the front end",
        Part::Queue => "queueing",
        Part::KvWait => "waiting for KV",
        Part::Compute => "computing",
        Part::BetweenChunks => "waiting between chunks",
        Part::Sampling => "sampling and delivery",
    }
}

pub(super) fn state_word(state: RequestState) -> &'static str {
    match state {
        RequestState::Finished => "finished",
        RequestState::Aborted => "aborted",
        RequestState::Unfinished => "unfinished",
        _ => "unknown",
    }
}

/// Where the time to first token went, over all requests.
pub(super) fn summary(summary: &RequestSummary) -> String {
    let mut text = match (summary.ttft_ms.median, summary.ttft_ms.p95) {
        (Some(median), Some(p95)) => format!(
            "Over {}, the time to first token is {} ms at the median and {} ms at p95.",
            counted(summary.timed, "request"),
            ms(median),
            ms(p95)
        ),
        _ => format!(
            "Of {}, none has both its arrival and its first token recorded, so the time between is not known.",
            counted(summary.count, "request")
        ),
    };
    if let Some(shares) = shares(summary) {
        text += &shares;
    }
    if summary.explained < summary.timed {
        text +=
            &format!(" Some part of it was not recorded for {} of them.", summary.timed - summary.explained);
    }
    if let Some(percent) = summary.cache_hit_percent {
        text += &format!(" {percent:.0}% of prompt tokens were cached.");
    }
    if summary.preempted > 0 {
        text += &format!(" Preempted: {}.", counted(summary.preempted, "request"));
    }
    if summary.aborted > 0 {
        text += &format!(" Aborted: {}.", counted(summary.aborted, "request"));
    }
    text
}

fn shares(summary: &RequestSummary) -> Option<String> {
    let mut parts: Vec<_> = summary.parts.recorded().collect();
    let all_ms: f64 = parts.iter().map(|(_, ms)| ms).sum();
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    let [(largest, largest_ms), (next, next_ms), ..] = parts[..] else { return None };
    let share = |part_ms: f64| 100.0 * part_ms / all_ms;
    let lead = if share(largest_ms) > 50.0 { "Most of it" } else { "The largest part" };
    (all_ms > 0.0).then(|| {
        format!(
            " {lead} is {} ({:.0}%), and next is {} ({:.0}%).",
            activity(largest),
            share(largest_ms),
            activity(next),
            share(next_ms)
        )
    })
}

/// How long one request took, and why. `subject` starts the sentence.
pub(super) fn explanation(subject: &str, request: &Request) -> String {
    let mut text = format!("{subject} {}", short(&request.request));
    let tokens = request.prompt_tokens.map(|tokens| format!("{tokens} tokens"));
    let details: Vec<_> = [tokens, request.first_seen.map(local_time)].into_iter().flatten().collect();
    if !details.is_empty() {
        text += &format!(" ({})", details.join(", "));
    }
    if request.uses > 1 {
        return text
            + &format!(
                " is {} requests that had one id at the same time, and cannot be told apart.",
                request.uses
            );
    }
    text += &match (request.elapsed_ms.map(ms), request.state) {
        (Some(time), _) if request.had_first_token => format!(" took {time} ms to its first token."),
        (Some(time), RequestState::Aborted) => format!(" was aborted after {time} ms, with no token."),
        (Some(time), _) => format!(" had no token yet after {time} ms, where the trace ends."),
        (None, _) => " has no known time to first token.".into(),
    };
    text + &cause(request) + &unseen_wait(request) + &preemptions(request) + &unrecorded(request)
}

fn cause(request: &Request) -> String {
    let Some((part, part_ms)) = largest_part(request) else { return String::new() };
    let mut text = format!(
        " It spent {} ms {}",
        ms(part_ms),
        if part == Part::Sampling { "in sampling and delivery" } else { activity(part) }
    );
    let blamed = notable_blame(request);
    if blamed.is_empty() {
        return text + ".";
    }
    text +=
        if matches!(part, Part::Queue | Part::BetweenChunks) { ", behind " } else { ", and waited behind " };
    let mut others: Vec<_> = blamed.iter().take(MAX_BLAMED).map(blame).collect();
    if blamed.len() > MAX_BLAMED {
        others.push("others".into());
    }
    text + &listed(&others) + "."
}

fn blame(other: &WaitedBehind) -> String {
    let what = match other.prompt_tokens {
        _ if other.decoding_ms > other.ms / 2.0 => ", presumably decoding".into(),
        Some(tokens) => format!(" of its {tokens} tokens"),
        None => String::new(),
    };
    format!("{} ({} ms{what})", short(&other.request), ms(other.ms))
}

fn unseen_wait(request: &Request) -> String {
    let sentence = |time| format!(" What ran in {} ms of its wait was not recorded.", ms(time));
    notable_unseen_wait(request).map(sentence).unwrap_or_default()
}

fn preemptions(request: &Request) -> String {
    let Some(count @ 1..) = request.preemptions else { return String::new() };
    let tokens = request.recomputed_tokens.map(|tokens| format!(", and {tokens} tokens were computed again"));
    format!(" It was preempted {}{}.", counted(count, "time"), tokens.unwrap_or_default())
}

fn unrecorded(request: &Request) -> String {
    // A request that got no token has no sampling to record.
    let is_over = request.elapsed_ms.is_some() && !request.had_first_token;
    let is_missing =
        |part: &Part| request.parts.get(*part).is_none() && !(is_over && *part == Part::Sampling);
    let missing: Vec<_> =
        Part::ALL.into_iter().filter(is_missing).map(|part| name(part).to_owned()).collect();
    if missing.is_empty() { String::new() } else { format!(" Not recorded: {}.", listed(&missing)) }
}

fn listed(items: &[String]) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => items.concat(),
    }
}
