//! A trace that is judged a portion at a time gives the answers that it gives when it is held whole.

use serde_json::{Value, json, to_value};
use trace_report::__private::{all_requests, read_check, read_report, read_requests, read_trace};
use trace_report::{Filter, Window};

use crate::memory_source::{Files, Memory, folder};
use crate::server::Server;
use crate::windows::{assert_same, steps};

/// The report in portions, and that of the whole.
fn reports(files: &Files, filter: Filter) -> [Value; 2] {
    let source = Memory::new(files, false);
    let in_portions = read_report(source.clone(), &folder(), None, filter.clone()).unwrap();
    let whole = read_trace(source, &folder(), None, filter).unwrap().report();
    [in_portions, whole].map(|report| to_value(report).unwrap())
}

fn remove_everywhere(value: &mut Value, key: &str) {
    match value {
        Value::Object(object) => {
            object.remove(key);
            object.values_mut().for_each(|inner| remove_everywhere(inner, key));
        }
        Value::Array(items) => items.iter_mut().for_each(|inner| remove_everywhere(inner, key)),
        _ => {}
    }
}

fn assert_agree([mut found, mut expected]: [Value; 2]) {
    assert!(found["omissions"][0].as_str().unwrap().contains("portions"), "{}", found["omissions"]);
    // Where a cause cost about as much in many chunks, an estimate may pick another as the worst.
    remove_everywhere(&mut found["causes"], "step");
    remove_everywhere(&mut expected["causes"], "step");
    assert_same(&found["causes"], &expected["causes"], 0.1, "causes");
    let counted = |report: &Value| -> u64 {
        report["by_prefix"].as_array().unwrap().iter().map(|range| range["chunks"].as_u64().unwrap()).sum()
    };
    assert_eq!(counted(&found), counted(&expected));
    for key in
        ["omissions", "causes", "slow_chunks", "growth", "limits", "by_prefix", "cache_miss_estimate_ms"]
    {
        remove_everywhere(&mut found, key);
        remove_everywhere(&mut expected, key);
    }
    // Sums are taken in another order.
    assert_same(&found, &expected, 1e-9, "report");
}

fn causes(report: &Value) -> Vec<&Value> {
    report["causes"].as_array().unwrap().iter().map(|cause| &cause["cause"]).collect()
}

#[test]
fn a_slow_rank_one_stall_and_every_request_are_found() {
    let server = Server {
        steps: 20_000,
        has_front_end: true,
        longest_wait_steps: 60,
        lateness_steps: 3,
        slow_rank: Some(1),
        stalls: vec![13_579],
        ..Server::default()
    };
    let files = server.files();
    let [found, expected] = reports(&files, Filter::default());
    assert!(causes(&found).contains(&&json!("slow_rank")));
    assert_eq!(found["slow_chunks"][0]["step"], 13_579);
    assert_same(&found["slow_chunks"][0]["excess_ms"], &json!(1000.0), 0.05, "the stall");
    assert_agree([found, expected]);

    let source = Memory::new(&files, false);
    let listed = read_requests(source.clone(), &folder(), None, Filter::default(), usize::MAX).unwrap();
    assert!(listed.omissions[0].contains("portions"));
    let whole = all_requests(&read_trace(source, &folder(), None, Filter::default()).unwrap());
    let [listed, whole] = [listed.requests, whole].map(|mut requests| {
        requests.sort_by(|a, b| a.request.cmp(&b.request));
        Value::from_iter(requests.iter().map(|one| json!([one.request, one.ttft_ms, one.parts, one.state])))
    });
    assert_same(&listed, &whole, 0.0, "requests");
}

#[test]
fn a_drift_over_the_whole_run_is_seen_in_sampled_replicas() {
    let server =
        Server { steps: 18_000, replicas: 2, ranks: 1, sample: 0.5, drift: 1.6, ..Server::default() };
    let [found, expected] = reports(&server.files(), Filter::default());
    assert!(causes(&found).contains(&&json!("drift")));
    assert_agree([found, expected]);
}

#[test]
fn a_check_and_a_window_are_exact_although_the_hosts_clocks_and_steps_differ() {
    let mut files = Server { steps: 25_000, ..Server::default() }.files();
    for (_, bytes) in files.iter_mut().filter(|(name, _)| name.contains("-r1-")) {
        let text =
            str::from_utf8(bytes).unwrap().replace(r#""unix_ns":1800000000"#, r#""unix_ns":1800000300"#);
        let lines = text.split_inclusive('\n').filter(|line| !line.contains(r#""step":20000,"#));
        let with_later_step = |line: &str| match line.split_once(r#""step":"#) {
            Some((before, rest)) => {
                let (step, after) = rest.split_once(',').unwrap();
                format!(r#"{before}"step":{},{after}"#, step.parse::<u64>().unwrap() + 3)
            }
            None => line.into(),
        };
        *bytes = lines.map(with_later_step).collect::<String>().into();
    }
    let [found, expected] = reports(&files, steps(&[12_000..=12_300]));
    assert_same(&found, &expected, 0.0, "report");
    let check = read_check(Memory::new(&files, false), &folder(), None, Window::default()).unwrap();
    assert!(
        check.problems.iter().any(|problem| problem.contains("rank 1 lacks 1 chunk(s)")),
        "{:?}",
        check.problems
    );
    assert_eq!(to_value(check.problems).unwrap(), expected["problems"]);
}
