//! Input that is past a limit, or damaged at random. The seeds are fixed.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};
use testkit::{Planted, Process, Running, eventually, hang};
use trace_runtime::{Member, TensorShape, chunk, span};

use crate::traces::*;
use crate::{of_phase, run};

#[test]
fn input_past_a_limit_is_refused_under_a_memory_cap() {
    let phases: String =
        (0..60_000).map(|number| format!("{{\"phase\":\"p{number}\",\"rank\":0,\"wall_ms\":1}}\n")).collect();
    let nested = format!("{{\"phase\":\"a\",\"rank\":0,\"deep\":{}", "[".repeat(1_000_000));
    let folder = folder(&[phases, nested]);
    // A gigabyte with no line break.
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    member.write_all(&[b' '; 1 << 20]).unwrap();
    std::fs::write(folder.path().join("2.jsonl"), member.finish().unwrap().repeat(1024)).unwrap();
    for (file, limit) in [
        ("0.jsonl", "50000 distinct"),
        ("1.jsonl", "200 deep"),
        ("2.jsonl", "16 MiB"),
        ("/dev/zero", "16 MiB"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_prefill-trace"));
        let cap = || {
            unsafe {
                libc::setrlimit(libc::RLIMIT_DATA, &libc::rlimit { rlim_cur: 256 << 20, rlim_max: 256 << 20 })
            };
            Ok(())
        };
        let output =
            unsafe { command.pre_exec(cap) }.args(["report", file]).current_dir(&folder).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2)
                && message.contains(&format!("{file} line "))
                && message.contains(limit),
            "{message}"
        );
    }
}

#[test]
fn spans_may_nest_to_any_depth_or_in_a_circle() {
    let depth = 50_000u64;
    let rows = (0..depth)
        .map(|event| span(["a", "b"][event as usize % 2], 0, event, Some((event + depth - 1) % depth), 0, 1));
    let report = run(folder(&[text(&whole(0, rows.collect()))]).path(), "report . --json").json();
    assert_eq!(
        json!([of_phase(&report["phases"], "b")["count"], of_phase(&report["phases"], "b")["total_ms"]]),
        json!([25_000, 1.0])
    );
}

#[test]
fn no_damage_to_a_trace_makes_a_command_panic() {
    let odd = json!([
        0,
        1,
        2,
        -1,
        0.5,
        1e-300,
        1e12,
        1e300,
        4294967295u32,
        i64::MAX,
        u64::MAX,
        null,
        true,
        "",
        "chunk.total",
        "trace.open",
        "trace.pause",
        [],
        [{}],
        {}
    ]);
    let keys = [
        "segment",
        "written",
        "lost",
        "sample",
        "cuda_ms",
        "members",
        "world_size",
        "groups",
        "spans",
        "pt_device",
    ];
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let clean = Planted { seed, chunks: 8, layers: 2, on_gpu: random.bool(), ..Planted::default() };
        let mut rows: Vec<Value> = clean.files().concat().lines().map(|line| line.parse().unwrap()).collect();
        // One key gets odd values in many rows, and then any key in a few.
        for often in [true, false, false] {
            let picked = random.choice(&rows).unwrap();
            let key = random
                .choice(Vec::from_iter(
                    picked.as_object().unwrap().keys().cloned().chain(keys.map(String::from)),
                ))
                .unwrap();
            let value = random.choice(odd.as_array().unwrap()).unwrap();
            for row in rows.iter_mut().filter(|_| random.f64() < if often { 0.7 } else { 0.05 }) {
                row[&key] = value.clone();
                let member_key =
                    ["/members/0/new_tokens", "/members/0/prefix_tokens", "/none"][seed as usize % 3];
                if let Some(count) = row.pointer_mut(member_key) {
                    *count = value.clone();
                }
            }
        }
        let folder = folder(&[text(&rows)]);
        clean.write(&folder.path().join("clean"));
        let exports = ["perfetto", "html", "jsonl", "csv"]
            .map(|format| format!("export . --run 1 --format {format} -o out"));
        let others = ["fit . --run 1 --predict 1M", "diff clean . --new-run 1 --html out", "watch . --once"];
        for command in exports.iter().map(String::as_str).chain(others) {
            let ran = run(folder.path(), command);
            assert!([0, 2].contains(&ran.code), "seed {seed}, {command}: {}", ran.stderr);
        }
    }
}

#[test]
fn no_damage_to_a_flight_ring_makes_a_command_panic() {
    let mut job = Running::start(1, Process::traced, |_| {
        testkit::await_files();
        let _open = (chunk([Member::prefill("A", 0, 8)]), span!("layer", layer = "named"), span!("inner"));
        (0..200).for_each(|layer| drop(span!("s", layer)));
        hang()
    });
    eventually(|| testkit::Trace::read(job.folder.path()).count("s") == 200);
    job.kill(0);
    let ring = job.rings().remove(0);
    let mut named_inner = 0;
    let whole = std::fs::read(&ring).unwrap();
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..400) {
            let word = if seed % 4 == 0 { random.usize(..64) } else { random.usize(1024..3200) };
            let value = [0, 1, 2, 3, u64::MAX, random.u64(..)][random.usize(..6)];
            bytes[8 * word.max(2)..][..8].copy_from_slice(&value.to_ne_bytes());
        }
        bytes.truncate(if seed % 10 == 9 { random.usize(..bytes.len()) } else { bytes.len() });
        std::fs::write(&ring, bytes).unwrap();
        for command in ["report .", "watch . --once --prometheus metrics"] {
            let ran = run(job.folder.path(), command);
            assert!(
                ran.code == 0 && !ran.stdout.chars().any(|c| c.is_control() && c != '\n'),
                "seed {seed}: {}",
                ran.stderr
            );
            named_inner += usize::from(ran.stdout.contains("inner"));
        }
    }
    assert!(named_inner > 10);
}

fn any_text(random: &mut Rng) -> String {
    let any_char = |random: &mut Rng| {
        [random.char(..), random.char('\0'..'\u{90}'), '"', '\\', '\u{2028}'][random.usize(..5)]
    };
    (0..random.usize(..40)).map(|_| any_char(random)).collect()
}

#[test]
fn whatever_the_writer_is_given_the_reader_gives_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = Rng::with_seed(5);
    let mut given = Vec::new();
    let recorder = trace_runtime::Recorder::new(trace_runtime::Settings::new(folder.path())).unwrap();
    for _ in 0..100 {
        let _chunk = recorder.chunk([Member::prefill(
            any_text(&mut random),
            random.usize(..1 << 40),
            random.usize(..1 << 20),
        )]);
        let mut open = Vec::new();
        for _ in 0..20 {
            let phase = format!("p{}", any_text(&mut random));
            let text = any_text(&mut random);
            let whole = random.i64(..);
            let large = random.u64(..);
            let fraction = random.f64() - 0.5;
            let dims = Vec::from_iter((0..random.usize(..12)).map(|_| random.usize(..9)));
            open.push(span!(
                &phase,
                text,
                whole,
                large,
                fraction,
                infinite = f64::INFINITY,
                x = TensorShape::new(&dims, 2)
            ));
            given.push(json!({"phase": phase, "text": text, "whole": whole, "large": large, "fraction": fraction, "infinite": null,
                "x_bytes": 2 * dims.iter().product::<usize>()}));
            if random.bool() {
                drop(open.swap_remove(random.usize(..open.len())));
            }
        }
    }
    drop(recorder);
    assert_eq!(run(folder.path(), "check .").code, 0);
    let exported = run(folder.path(), "export . --format jsonl -o - --phase p*").stdout;
    let mut rows: Vec<Value> = exported
        .lines()
        .map(|line| line.parse().unwrap())
        .filter(|row: &Value| row["event"].is_u64())
        .collect();
    rows.sort_by_key(|row| row["event"].as_u64());
    assert_eq!(rows.len(), given.len());
    for (row, given) in rows.iter().zip(&given) {
        // The test's own JSON parser may be off in a float's last digit.
        crate::assert_near(&row["fraction"], given["fraction"].as_f64().unwrap(), 1e-15);
        given
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| *key != "fraction")
            .for_each(|(key, value)| assert_eq!(&row[key], value));
    }
}
