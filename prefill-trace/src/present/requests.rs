//! The layout of `requests`, and the tables of requests that `report` has too.

use trace_report::__private::{local_time, notable_blame, zone_name};
use trace_report::{Part, Parts, Request, Requests};

use super::document::{Document, Table};
use super::figures::{counted, ms, or_dash, percent};
use super::request_words::{self, name, short, state_word};

pub(crate) fn requests(requests: &Requests) -> Document {
    let mut document = Document::default();
    document.problems(&requests.problems);
    if requests.summary.count == 0 {
        document.say("There is no request here.");
    } else {
        let mut findings = vec![request_words::summary(&requests.summary)];
        findings.extend(
            requests.requests.first().map(|slowest| request_words::explanation("The slowest,", slowest)),
        );
        document.list(&format!("{}:", counted(requests.summary.count, "request")), findings);
    }
    slowest_tables(&mut document, &requests.requests);
    caveats(&mut document, requests);
    document
}

/// Each request in full. An id may have been used for several.
pub(crate) fn followed_requests(requests: &Requests) -> Document {
    let mut document = Document::default();
    document.problems(&requests.problems);
    for request in &requests.requests {
        document.say(request_words::explanation("Request", request));
        request_tables(&mut document, request);
    }
    if requests.summary.count > requests.requests.len() {
        let count = requests.summary.count;
        document.say(format!("{count} requests have that id. These are the slowest; --slowest lists more."));
    }
    caveats(&mut document, requests);
    document
}

fn caveats(document: &mut Document, requests: &Requests) {
    if requests.crosses_hosts {
        document.say(
            "Some chunks ran on another host than the front end. The parts before and after them are off by as much \
             as the hosts' clocks differ.",
        );
    }
    document.list("Left out on purpose:", requests.omissions.clone());
}

fn tokens(count: Option<u64>) -> String {
    or_dash(count, |count| count.to_string())
}

pub(super) fn slowest_tables(document: &mut Document, requests: &[Request]) {
    let times = |request: &Request| {
        let mut row = vec![short(&request.request).into(), or_dash(request.elapsed_ms, ms)];
        row.extend(Part::ALL.map(|part| or_dash(request.parts.get(part), ms)));
        row.push(or_dash(notable_blame(request).first(), |other| short(&other.request).into()));
        row
    };
    let header =
        ["request", "elapsed", "front end", "queue", "KV wait", "compute", "between", "sampling", "behind"];
    document.table(
        "The slowest requests, in ms to their first token or their abort (- is not recorded)",
        Table::new(header, requests.iter().map(times)),
    );
    let work = |request: &Request| {
        let mut row = vec![short(&request.request).into(), or_dash(request.first_seen, local_time)];
        row.push(state_word(request.state).into());
        let counts = [
            request.prompt_tokens,
            request.cached_tokens,
            request.computed_tokens,
            request.recomputed_tokens,
        ];
        row.extend(counts.map(tokens));
        row.push(or_dash(request.cache_miss_estimate_ms, ms));
        row
    };
    let zone = requests.iter().find_map(|request| request.first_seen).map(zone_name);
    let time = zone.map_or("time".into(), |zone| format!("time ({zone})"));
    let header = ["request", &time, "state", "prompt", "cached", "computed", "again", "miss ms (est.)"];
    document.table(
        "Their tokens, and an estimate of what the uncached ones cost",
        Table::new(header, requests.iter().map(work)),
    );
}

pub(super) fn parts_table(document: &mut Document, title: &str, parts: &Parts, all_ms: Option<f64>) {
    let row = |part| {
        let share = parts.get(part).zip(all_ms.filter(|ms| *ms > 0.0)).map(|(own, all)| 100.0 * own / all);
        vec![name(part).into(), or_dash(parts.get(part), ms), percent(share)]
    };
    if parts.recorded().next().is_some() {
        document.table(title, Table::new(["part", "ms", "%"], Part::ALL.into_iter().map(row)));
    }
}

pub(super) fn request_tables(document: &mut Document, request: &Request) {
    parts_table(document, "Where its time went", &request.parts, request.elapsed_ms);
    let others = request.waited_behind.iter().map(|other| {
        vec![short(&other.request).into(), tokens(other.prompt_tokens), ms(other.ms), ms(other.decoding_ms)]
    });
    document.table(
        "What ran while it waited",
        Table::new(["request", "prompt tokens", "ms", "of that, presumably decoding"], others),
    );
    let counts = [
        (request.cached_tokens, "cached"),
        (request.computed_tokens, "computed"),
        (request.recomputed_tokens, "computed again"),
    ];
    let counts = counts.map(|(count, what)| match count {
        Some(count) => format!("{count} {what}"),
        None => format!("not recorded how many {what}"),
    });
    let mut text = format!("Its tokens: {}.", counts.join(", "));
    if let Some(estimate) = request.cache_miss_estimate_ms {
        text += &format!(" The uncached ones cost an estimated {} ms.", ms(estimate));
    }
    if let Some(number) = request.run_number {
        text += &format!(" It is in --run {number}, and its state is {}.", state_word(request.state));
    }
    document.say(text);
}
