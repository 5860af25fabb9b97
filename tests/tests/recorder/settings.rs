use testkit::Process;
use trace_runtime::{Recorder, Settings, chunk, note, span, trace_execution};

use crate::request;

#[trace_execution(fields(value = never()))]
fn traced() {}

fn never() -> u32 {
    panic!("a field was evaluated")
}

#[test]
fn disabled_it_opens_nothing_starts_no_thread_and_evaluates_no_field() {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    Process::for_each(
        &["", "0", "False", "OFF"],
        |switch| Process::traced().env("PREFILL_TRACE", switch),
        |_| {
            let before = (count("/proc/self/task"), count("/proc/self/fd"));
            let _chunks =
                (chunk(std::iter::from_fn(|| None.or_else(|| panic!()))), chunk!(request(), a = never()));
            let _span = span!("s", a = never());
            note!("n", a = never());
            traced();
            assert_eq!((count("/proc/self/task"), count("/proc/self/fd")), before);
        },
        |_, finished| {
            assert_eq!((finished.folder.path().read_dir().unwrap().count(), &*finished.stderr), (0, ""))
        },
    );
}

#[test]
fn a_bad_setting_stops_the_recording_with_one_line_that_names_it() {
    let cases = [
        ("PREFILL_TRACE", "maybe"),
        ("PREFILL_TRACE_RUN", "a b"),
        ("PREFILL_TRACE_RANK", "-1"),
        ("PREFILL_TRACE_LIMIT", "0"),
        ("PREFILL_TRACE_LIMIT", "99999999999"),
        ("PREFILL_TRACE_MODE", "fast"),
        ("PREFILL_TRACE_SCOPE", "decode"),
        ("PREFILL_TRACE_CLOCK", "tsc"),
        ("PREFILL_TRACE_SAMPLE", "5"),
        ("PREFILL_TRACE_SAMPLE", "NaN"),
        ("PREFILL_TRACE_MAX_BYTES", "2Q"),
        ("PREFILL_TRACE_MAX_BYTES", "100"),
    ];
    Process::for_each(
        &cases,
        |(name, value)| Process::traced().env(name, value),
        |_| (0..10_000).for_each(|_| drop((chunk(request()), span!("s")))),
        |(name, value), finished| {
            finished.assert_warned_once(name);
            finished.assert_warned_once(value);
            assert!(finished.trace().files.is_empty());
        },
    );
}

#[test]
fn an_unusable_folder_is_named_and_the_spans_that_it_cost_are_counted() {
    let finished = Process::traced()
        .env("PREFILL_TRACE_DIR", "/dev/null/traces")
        .run(|| (0..10_000).for_each(|_| drop((chunk(request()), span!("s")))));
    finished.assert_warned(&["/dev/null/traces", "20000 span(s) could not be written"]);
}

#[test]
fn a_misspelt_setting_is_named() {
    let finished = Process::traced().env("PREFILL_TRACE_MOD", "serve").run(|| drop(chunk(request())));
    finished.assert_warned_once("PREFILL_TRACE_MOD is not a setting");
}

#[test]
fn a_rank_that_is_set_for_a_users_recorder_gets_no_second_file() {
    let finished = Process::traced().run(|| {
        trace_runtime::set_rank(3);
        let recorder = Recorder::new(Settings::from_env().unwrap()).unwrap();
        trace_runtime::set_group_rank("tp", 1);
        drop(recorder.chunk(request()));
    });
    assert_eq!((finished.trace().files.len(), finished.trace().accounts()), (1, (1, 0)));
}

#[test]
fn a_setting_that_has_no_effect_is_not_ignored_silently() {
    let finished = Process::traced().env("PREFILL_TRACE_MAX_BYTES", "2G").run(|| drop(chunk(request())));
    finished.assert_warned_once("PREFILL_TRACE_MAX_BYTES has no effect in strict mode");
}

#[test]
fn a_users_recorder_works_with_the_switch_off_and_reports_a_bad_folder() {
    let finished = Process::traced().env("PREFILL_TRACE", "0").run(|| {
        drop(span!("before"));
        assert!(Recorder::new(Settings::new("/dev/null/x")).unwrap_err().to_string().contains("/dev/null/x"));
        let recorder = Recorder::new(Settings::new("trace")).unwrap();
        std::env::set_current_dir("/").unwrap();
        drop((recorder.chunk(request()), span!("ours")));
        drop((chunk(request()), span!("global")));
    });
    assert_eq!((finished.trace().count("ours"), finished.trace().accounts()), (1, (2, 0)));
}
