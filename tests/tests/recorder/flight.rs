use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use testkit::{Process, Running, Trace, await_files, eventually, hang, trace_dir};
use trace_runtime::__private::{FlightSnapshot, Gauge, RecordKind};
use trace_runtime::{Member, chunk, span};

use crate::request;

fn own_ring() -> PathBuf {
    Trace::read(&trace_dir()).one("trace.open")["flight"].as_str().unwrap().into()
}

fn open_spans() -> Vec<(String, Option<String>)> {
    let mut records = FlightSnapshot::read(&own_ring()).unwrap().records;
    records.retain(|record| record.end_ns.is_none());
    records.sort_by_key(|record| record.start_ns);
    records.into_iter().map(|record| (record.phase, record.layer)).collect()
}

/// Every word of a record depends on `number`, so a mix of two records cannot pass.
fn phase_of(number: u64) -> String {
    format!("{number:07}-").repeat(1 + number as usize % 9)
}

#[test]
fn four_processes_of_three_threads_never_show_a_reader_a_mixed_record() {
    let serving =
        || Process::traced().env("PREFILL_TRACE_MODE", "serve").env("PREFILL_TRACE_MAX_BYTES", "1M");
    let job = Running::start(4, serving, |_| {
        let work = |thread: u64| {
            for number in (thread..).step_by(3).map(|number| number % 10_000_000) {
                let _chunk = chunk([Member::prefill("A", number as usize, 7 * number as usize)]);
                (0..20).for_each(|at| drop(span!(&phase_of(number ^ at), layer = number ^ at)));
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    });
    eventually(|| Trace::read(job.folder.path()).files.len() >= 4 && job.rings().len() == 4);
    let mut distinct = BTreeSet::new();
    let mut sections = BTreeSet::new();
    let mut rejected = 0;
    eventually(|| {
        for (ring, snapshot) in
            job.rings().iter().filter_map(|ring| Some((ring, FlightSnapshot::read(ring).ok()?)))
        {
            rejected += snapshot.unreadable;
            for record in snapshot.records {
                match record.kind {
                    RecordKind::Chunk { prefix_tokens, new_tokens } => {
                        assert_eq!((&*record.phase, 7 * prefix_tokens), ("chunk.total", new_tokens))
                    }
                    _ => assert_eq!(record.phase, phase_of(record.layer.unwrap().parse().unwrap())),
                }
                assert!(record.end_ns.is_none_or(|end_ns| end_ns >= record.start_ns));
                distinct.insert(record.start_ns);
                sections.insert((ring.clone(), record.section));
            }
        }
        distinct.len() > 50_000 && sections.len() == 12 && rejected > 0
    });
}

#[test]
fn an_open_span_outlasts_any_number_of_later_ones_and_a_clean_exit_removes_the_ring() {
    let finished = Process::traced().run(|| {
        await_files();
        let _chunk = chunk(request());
        let _layer = span!("layer", layer = -3);
        let _long = span!(&"é".repeat(100));
        let _named = span!("attention", layer = "blocks.2");
        (0..10_000).for_each(|_| drop(span!("short")));
        let expected = [
            ("chunk.total", None),
            ("layer", Some("-3")),
            (&("é".repeat(36) + "..."), Some("-3")),
            ("attention", Some("blocks.2")),
        ];
        assert_eq!(open_spans(), expected.map(|(phase, layer)| (phase.into(), layer.map(String::from))));
    });
    assert!(!Path::new(finished.trace().one("trace.open")["flight"].as_str().unwrap()).exists());
}

#[test]
fn spans_that_find_no_slot_are_counted_and_still_written() {
    let finished = Process::traced().run(|| {
        await_files();
        let _chunk = chunk(request());
        let _deep: Vec<_> = (0..200).map(|_| span!("deep")).collect();
        assert_eq!(FlightSnapshot::read(&own_ring()).unwrap().gauge(Gauge::Unwatched), 73);
    });
    assert_eq!(finished.trace().accounts(), (202, 0));
}

#[test]
fn threads_that_have_exited_give_their_section_back() {
    Process::traced().run(|| {
        await_files();
        (0..200).for_each(|_| std::thread::spawn(|| drop(chunk(request()))).join().unwrap());
        assert_eq!(FlightSnapshot::read(&own_ring()).unwrap().gauge(Gauge::Unwatched), 0);
    });
}

#[test]
fn a_forked_child_leaves_its_parents_ring_alone() {
    Process::traced().run(|| {
        await_files();
        let open = (chunk(request()), span!("parent"));
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(open);
            std::mem::forget((chunk(request()), span!("child")));
            unsafe { libc::exit(0) };
        }
        let ring = Trace::read(&trace_dir())
            .all("trace.open")
            .into_iter()
            .find(|open| open["pid"] != child)
            .unwrap()["flight"]
            .clone();
        assert_eq!(unsafe { libc::waitpid(child, &mut 0, 0) }, child);
        let records = FlightSnapshot::read(Path::new(ring.as_str().unwrap())).unwrap().records;
        assert_eq!(
            Vec::from_iter(records[1..].iter().map(|record| (&*record.phase, record.end_ns))),
            [("chunk.total", None), ("parent", None)]
        );
    });
}

#[test]
fn an_unusable_flight_folder_is_named_and_memory_is_used() {
    let finished = Process::traced().env("PREFILL_TRACE_FLIGHT_DIR", "/proc").run(|| {
        await_files();
        let _chunk = chunk(request());
        assert!(own_ring().starts_with("/dev/shm") && open_spans().len() == 1);
    });
    finished.assert_warned_once("not on tmpfs, ext4, XFS or overlayfs");
}

#[test]
fn a_ring_is_held_for_just_as_long_as_its_process_lives() {
    let mut job = Running::start(1, Process::traced, |_| {
        let _chunk = chunk(request());
        // As an engine's own look at its trace folder would, this drops the lock.
        eventually(|| Trace::read(&trace_dir()).count("chunk.begin") == 1);
        drop(std::fs::File::open(own_ring()));
        drop(span!("looked"));
        hang()
    });
    eventually(|| Trace::read(job.folder.path()).count("looked") == 1);
    let is_alive =
        |job: &Running| job.rings().first().and_then(|ring| Some(FlightSnapshot::read(ring).ok()?.is_alive));
    eventually(|| is_alive(&job) == Some(true));
    job.kill(0);
    assert_eq!(is_alive(&job), Some(false));
}

#[test]
fn a_ring_that_is_truncated_while_it_is_read_is_an_error_and_no_crash() {
    Process::traced().run(|| {
        await_files();
        let bytes = std::fs::read(own_ring()).unwrap();
        let copy = trace_dir().join("copy.flight");
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    // Each write first empties the file.
                    std::fs::write(&copy, &bytes).unwrap();
                    std::thread::yield_now();
                }
            });
            let is_cut_midway = |error: std::io::Error| error.kind() == std::io::ErrorKind::UnexpectedEof;
            eventually(|| FlightSnapshot::read(&copy).is_err_and(is_cut_midway));
            is_done.store(true, Relaxed);
        });
    });
}

#[test]
fn steps_with_no_rows_and_their_collectives_are_marked_and_evaluate_no_field() {
    let finished = Process::traced().run(|| {
        await_files();
        let never = || -> u32 { panic!("a field was evaluated") };
        let _decode = chunk([Member::decode("A", 8, 1)]);
        let _spans = (span!("moe", a = never()), span!("collective.all_reduce", a = never()));
        assert_eq!(open_spans(), ["chunk.decode", "collective.all_reduce"].map(|phase| (phase.into(), None)));
    });
    assert_eq!(finished.trace().accounts(), (1, 0));
}
