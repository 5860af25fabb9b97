//! `--since` and `--until`, and the dates in reports and exports.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::served::{Served, hash};
use crate::{run, run_with, traces};

/// One launch at 03:00, and one at 03:10 UTC.
fn two_launches() -> TempDir {
    let folder = Served::blocked(0).folder();
    Served::blocked(600_000).write(folder.path());
    folder
}

#[test]
fn a_window_that_holds_one_launch_picks_it_in_every_reading_command() {
    let folder = two_launches();
    let commands = ["report .", "check .", "fit .", "diff . .", "export . --format csv -o -"];
    for command in commands {
        assert!(run(folder.path(), command).stderr.contains("hold 2 runs"), "{command}");
    }
    for command in commands.into_iter().chain(["requests .", "runs .", "watch . --once"]) {
        let ran = run(folder.path(), &format!("{command} --since 2026-12-25T03:05:00Z"));
        assert_eq!(ran.code, 0, "{command}: {}", ran.stderr);
        let between =
            run(folder.path(), &format!("{command} --since 2026-12-25T03:05Z --until 2026-12-25T03:06Z"));
        assert!(
            between.code == 2 && between.stderr.contains("nothing ran from 2026-12-25 03:05:00 to"),
            "{command}"
        );
    }
    let early = |command| run(folder.path(), &format!("{command} --json --until 2026-12-25T03:05Z")).json();
    assert_eq!(early("watch . --once")["started"], "2026-12-25T03:00:00Z");
    assert_eq!(early("runs .")["runs"].as_array().unwrap().len(), 1);
    assert_eq!(early("requests .")["count"], 3);
    assert_eq!(early("report . --run latest")["started"], "2026-12-25T03:00:00.01Z");
}

#[test]
fn a_window_keeps_the_chunks_that_began_and_the_requests_that_arrived_in_it() {
    let folder = two_launches();
    let window = "--since 2026-12-25T04:10:00.05 --until 2026-12-25T04:10:01.5";
    let report = run_with(folder.path(), &format!("report . --json {window}"), &[("TZ", "CET-1")]).json();
    assert_eq!([&report["chunks"], &report["time_to_first_token"]["count"]], [2, 1]);
    assert_eq!(
        [&report["started"], &report["ended"]],
        ["2026-12-25T03:10:00.512Z", "2026-12-25T03:10:01.814Z"]
    );
    // Its chunk is past the window, and still counts as its own.
    assert_eq!(report["time_to_first_token"]["slowest"][0]["ttft_ms"], 1849.0);
    let text = run_with(folder.path(), &format!("report . {window}"), &[("TZ", "CET-1")]).stdout;
    assert!(text.contains("from 2026-12-25 04:10:00 to 2026-12-25 04:10:01"), "{text}");
}

#[test]
fn a_window_that_cannot_be_used_is_refused_with_its_cause() {
    let folder = two_launches();
    for (window, cause) in [
        ("--since 1h --until 2h", "--since is later than --until"),
        ("--since yesterday", "use an age such as 5m"),
        (
            "--since 2026-12-25T03:00:00.6Z --until 2026-12-25T03:00:00.7Z",
            "it has work from 2026-12-25 03:00:00 to",
        ),
    ] {
        let ran = run(folder.path(), &format!("report . {window}"));
        assert!(ran.code == 2 && ran.stderr.contains(cause), "{}", ran.stderr);
    }
    let flat = traces::folder(&[json!({"phase": "a", "rank": 0, "wall_ms": 1}).to_string()]);
    assert!(run(flat.path(), "report . --since 5m").stderr.contains("no time of day"));
}

#[test]
fn exports_carry_the_time_of_day_and_the_csv_each_rows_requests() {
    let folder = Served::blocked(0).folder();
    let export = |format| {
        run(folder.path(), &format!("export . --format {format} -o - --since 2026-12-25T03:00:01.5Z")).stdout
    };
    let csv = export("csv");
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines.len() == 2 && lines[0].ends_with(",pt_time,pt_request"), "{csv}");
    assert!(
        lines[1].ends_with(&format!(",2026-12-25T03:00:01.820000Z,{} {}", hash("second"), hash("short"))),
        "{csv}"
    );
    let first_row: Value = serde_json::from_str(export("jsonl").lines().next().unwrap()).unwrap();
    assert_eq!(first_row["pt_time"], "2026-12-25T03:00:01.820000Z");
    std::fs::write(folder.path().join("flat"), run(folder.path(), "export . --format jsonl -o -").stdout)
        .unwrap();
    assert_eq!(run(folder.path(), "report flat --json --since 2026-12-25T03:00:01Z").json()["chunks"], 2);
    assert!(export("perfetto").contains(r#""pt_time":"2026-12-25T03:00:01.820000Z""#));
    assert!(export("html").contains("from 2026-12-25 03:00:01 to"));
}
