//! The exports that need no other program to check. The rest are tested from Python.

use serde_json::{Value, json};
use testkit::Planted;

use crate::run;
use crate::traces::*;

#[test]
fn flat_rows_read_back_to_the_same_report_and_keep_their_gaps() {
    let mut files = Planted { on_gpu: true, chunks: 30, ..Planted::default() }.files();
    let folder_of = |files: &[String]| {
        let folder = folder(files);
        assert_eq!(run(folder.path(), "export . --format jsonl -o flat.txt").code, 0);
        folder
    };
    let whole = folder_of(&files);
    assert_eq!(run(whole.path(), "report flat.txt").stdout, run(whole.path(), "report .").stdout);
    for row in std::fs::read_to_string(whole.path().join("flat.txt"))
        .unwrap()
        .lines()
        .map(|line| line.parse::<Value>().unwrap())
    {
        assert!(
            row["run"] == "planted"
                && row["members"][0].is_object()
                && row.get("step").or(row.get("parent")).is_none(),
            "{row}"
        );
    }
    files[0] += "{\"phase\":\"trace.gap\",\"rank\":0,\"reason\":\"queue_full\",\"spans\":41}\n";
    assert!(run(folder_of(&files).path(), "check flat.txt").stdout.contains("41 span(s) lost"));
}

#[test]
fn a_table_has_every_field_and_no_name_is_a_formula() {
    let rows = vec![begin(3), with(span("=1+1", 3, 0, None, 5, 2), json!({"@k": -4, "text": "-x,\"y\"\n"}))];
    let folder = folder(&[text(&whole(0, rows))]);
    let table = run(folder.path(), "export . --format csv -o -").stdout;
    let (header, row) = table.split_once('\n').unwrap();
    assert!(
        header.starts_with("run,rank,step,phase,")
            && header.ends_with(",pt_prefix_tokens,pt_new_tokens,'@k,text,pt_time,pt_request")
    );
    assert_eq!(
        row,
        "r1,0,3,'=1+1,,0,,1,5000000,2,,,,,300,100,-4,\"'-x,\"\"y\"\"\n\",1970-01-01T00:00:00.005001Z,\n"
    );
}

#[test]
fn filters_apply_and_only_the_chosen_run_is_exported() {
    let other = text(&rank(0)).replace("r1", "r2").replace("indexer", "other");
    let folder = folder(&[other + &text(&rank(0)) + &text(&rank(1))]);
    let table =
        run(folder.path(), "export . --run r1 --format csv --rank 0 --step 1-2 --phase indexer,other -o -")
            .stdout;
    assert_eq!(
        Vec::from_iter(table.lines().skip(1).map(|line| &line[..14])),
        ["r1,0,1,indexer", "r1,0,2,indexer"]
    );
}

#[test]
fn it_never_overwrites_its_input() {
    let folder = folder(&[text(&rank(0))]);
    std::os::unix::fs::symlink("0.jsonl", folder.path().join("link")).unwrap();
    for (output, message) in [
        ("0.jsonl", "one of the trace files"),
        ("link", "one of the trace files"),
        ("no/such", "cannot write no/such"),
    ] {
        let ran = run(folder.path(), &format!("export . --format jsonl -o {output}"));
        assert!(ran.code == 2 && ran.stderr.contains(message), "{}", ran.stderr);
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("0.jsonl")).unwrap(), text(&rank(0)));
}
