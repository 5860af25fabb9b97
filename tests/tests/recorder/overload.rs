//! Serve mode, when the writer cannot keep up or cannot write.

use std::os::fd::AsRawFd;
use std::time::Duration;

use testkit::{Process, Trace, await_files, eventually, gpu, memory_kib, trace_dir};
use trace_runtime::{Member, Stream, chunk, flush, note, span};

use crate::{record, request};

fn serving(process: Process) -> Process {
    process.env("PREFILL_TRACE_MODE", "serve")
}

fn flushed() -> Trace {
    assert!(flush(Duration::from_secs(60)));
    Trace::read(&trace_dir())
}

/// Swaps the trace file for a pipe that nobody reads. Returns the pipe.
pub fn hang_the_disk() -> std::io::PipeReader {
    let mut links = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let file =
        links.find(|link| link.read_link().is_ok_and(|path| path.extension() == Some("jsonl".as_ref())));
    let descriptor = file.unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    assert!(unsafe { libc::dup2(writer.as_raw_fd(), descriptor) } >= 0);
    reader
}

/// 8 threads, 1,000 chunks each, 51 spans a chunk, with large batches and fields.
fn flood(stream: Option<Stream>, prepare: impl Fn() + Sync) {
    let text = "x".repeat(2000);
    let work = || {
        prepare();
        for number in 0..1000 {
            let _chunk = chunk!((0..64).map(|request| Member::prefill(request, number, 8)), stream = stream);
            (0..50).for_each(|at| drop(span!("s", text = &text[..at * 40])));
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
}

const FLOOD_SPANS: u64 = 8 * 1000 * 51;

#[test]
fn a_hung_disk_blocks_no_thread_takes_little_memory_and_loses_only_what_is_counted() {
    let finished = serving(Process::traced()).run(|| {
        let before = memory_kib("VmRSS");
        await_files();
        let file = flushed().files.remove(0);
        let mut pipe = hang_the_disk();
        flood(None, || {});
        assert!(memory_kib("VmHWM") - before < 32 << 10, "{}", memory_kib("VmHWM") - before);
        assert!(!flush(Duration::from_millis(50)));
        // The disk comes back, and the file gets what was in the pipe.
        let mut file = std::fs::File::options().append(true).open(file).unwrap();
        let copier = std::thread::spawn(move || std::io::copy(&mut pipe, &mut file));
        assert!(flush(Duration::from_secs(60)));
        trace_runtime::__private::close_all();
        copier.join().unwrap().unwrap();
    });
    let (written, lost) = finished.trace().accounts();
    assert!(written > 1 && lost > FLOOD_SPANS / 2 && written + lost == FLOOD_SPANS + 1, "{written} {lost}");
}

#[test]
fn a_stalled_gpu_does_the_same() {
    let finished = serving(Process::with_gpu()).run(|| {
        let context = gpu!("context 0");
        gpu!("bind {context}");
        gpu!("freeze 0");
        let before = memory_kib("VmRSS");
        flood(Some(Stream::LEGACY), || _ = gpu!("bind {context}"));
        assert!(memory_kib("VmHWM") - before < 32 << 10, "{}", memory_kib("VmHWM") - before);
        gpu!("thaw 0");
        flushed();
        drop((chunk!(request(), stream = Stream::LEGACY), span!("afterwards")));
    });
    let trace = finished.trace();
    let (written, lost) = finished.trace().accounts();
    assert!(
        written > 1000 && lost > FLOOD_SPANS / 2 && written + lost == FLOOD_SPANS + 2,
        "{written} {lost}"
    );
    assert!(trace.one("afterwards")["cuda_ms"].is_f64());
}

#[test]
fn after_a_write_error_it_resumes_with_no_torn_line() {
    let limit_files_to = |bytes| {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
    };
    let finished = serving(Process::traced()).run(|| {
        await_files();
        limit_files_to(5001);
        (0..10_000).for_each(|_| drop((chunk(request()), span!("during"))));
        assert!(!flush(Duration::from_millis(500)));
        drop((chunk(request()), span!("during")));
        limit_files_to(libc::RLIM_INFINITY);
        flushed();
        drop((chunk(request()), span!("afterwards")));
    });
    finished.assert_warned_once("until it can write again");
    let trace = finished.trace();
    let (written, lost) = finished.trace().accounts();
    assert_eq!((written + lost, trace.count("afterwards")), (20_005, 1));
    assert!(trace.all("trace.gap").iter().any(|gap| gap["reason"] == "write_error"));
}

#[test]
fn memory_is_flat_over_ten_million_spans_and_a_million_requests() {
    let finished = serving(Process::traced()).env("PREFILL_TRACE_MAX_BYTES", "8M").run(|| {
        let before = memory_kib("VmRSS");
        let mut early = 0;
        for number in 0..100_000 {
            let _chunk = chunk((0..10).map(|request| Member::prefill(number * 10 + request, 0, 8)));
            (1..100).for_each(|layer| drop(span!("s", layer)));
            if number % 40 == 0 {
                assert!(flush(Duration::from_secs(60)));
            }
            if number == 10_000 {
                early = memory_kib("VmRSS");
            }
        }
        let late = memory_kib("VmRSS");
        let peak = memory_kib("VmHWM");
        eprintln!("KiB above the start: {} after a tenth, {} at the end", early - before, late - before);
        assert!(late < early + 1024 && peak - before < 32 << 10);
    });
    print!("{}", finished.stderr);
    assert_eq!(
        [&finished.trace().one("trace.close")["written"], &finished.trace().one("trace.close")["lost"]],
        [10_000_000, 0]
    );
}

#[test]
fn strict_mode_waits_for_large_rows_and_counts_one_that_can_never_fit() {
    let large = "x".repeat(100_000);
    let too_large = "x".repeat(1 << 20);
    let trace = record(|| {
        let _chunk = chunk(request());
        (0..200).for_each(|_| drop(span!("large", text = large)));
        drop(span!("too_large", text = too_large));
        note!("too_large", text = too_large);
    });
    let gap = trace.all("trace.gap")[0];
    assert_eq!((trace.accounts(), &gap["reason"]), ((201, 1), &"too_large".into()));
    assert_eq!(trace.all("trace.gap").iter().filter_map(|gap| gap["pt_notes"].as_u64()).sum::<u64>(), 1);
}

#[test]
fn a_deleted_or_emptied_file_is_followed_by_a_new_segment() {
    let finished = serving(Process::traced()).run(|| {
        await_files();
        std::fs::remove_dir_all(trace_dir()).unwrap();
        drop((chunk(request()), span!("second")));
        eventually(|| flushed().count("second") == 1);
        std::fs::write(&flushed().files[0], "").unwrap();
        drop((chunk(request()), span!("third")));
    });
    let trace = finished.trace();
    assert!(
        trace.count("third") == 1 && trace.one("trace.open")["segment"].as_u64() >= Some(2),
        "{}",
        trace.text
    );
}

#[test]
fn strict_mode_gives_up_on_a_hung_disk_whatever_the_size_of_its_rows() {
    let finished = Process::traced().run(|| {
        let _chunk = chunk(request());
        let text = "x".repeat(950_000);
        flushed();
        std::mem::forget(hang_the_disk());
        (0..10).for_each(|_| drop(span!("s", text)));
    });
    finished.assert_warned(&["stuck for two seconds", "the trace has no end"]);
}
