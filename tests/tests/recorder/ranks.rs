use serde_json::json;
use testkit::Process;
use trace_runtime::{Member, chunk, set_group_rank, set_rank, set_world_size, span};

use crate::request;

#[test]
fn ranks_that_are_threads_get_a_file_each_and_the_same_members() {
    let finished = Process::traced().run(|| {
        set_world_size(2);
        let rank = |rank| {
            set_rank(rank);
            set_group_rank("tp", rank);
            for prefix in [0, 8, 0] {
                drop((chunk([Member::prefill("A", prefix, 8), Member::unnamed(prefix, 4)]), span!("work")));
            }
        };
        std::thread::scope(|scope| (0..2).for_each(|number| drop(scope.spawn(move || rank(number)))));
    });
    let trace = finished.trace();
    assert_eq!(trace.column("trace.open", "groups"), json!([{"tp": 0}, {"tp": 1}]));
    assert_eq!(trace.column("trace.open", "world_size"), json!([2, 2]));
    assert_eq!(trace.column("work", "rank"), json!([0, 0, 0, 1, 1, 1]));
    let members = trace.column("chunk.begin", "members");
    let (first, second) = members.as_array().unwrap().split_at(3);
    assert_eq!(first, second);
}

#[test]
fn the_setting_beats_the_api_and_the_api_beats_the_launcher() {
    let cases = [
        (&[][..], None, 0),
        (&[("RANK", "3"), ("SLURM_PROCID", "1")], None, 3),
        (&[("RANK", "-1"), ("OMPI_COMM_WORLD_RANK", "4")], None, 4),
        (&[("SLURM_PROCID", "5")], None, 5),
        (&[("RANK", "3")], Some(6), 6),
        (&[("RANK", "3"), ("PREFILL_TRACE_RANK", "7")], Some(6), 7),
    ];
    Process::for_each(
        &cases,
        |(variables, ..)| {
            variables.iter().fold(Process::traced(), |process, (name, value)| process.env(name, value))
        },
        |(_, api, _)| {
            api.map(set_rank);
            std::thread::spawn(|| drop(chunk(request()))).join().unwrap();
        },
        |(.., rank), finished| {
            let trace = finished.trace();
            let name = format!("prefill-r{rank}-p{}.jsonl", trace.one("trace.open")["pid"]);
            assert_eq!(trace.files, [finished.dir().join(name)]);
        },
    );
}
