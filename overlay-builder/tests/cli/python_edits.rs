//! The exact bytes, for files as people save them. `«»` marks what must be inserted.

use crate::*;

const PROBE: &str = "PT.compiled_away(\"p\") if PT.compiler.is_compiling() else PT.probe((\"p\",))";
const ALL: &str = "[[probe]]\nfile = \"engine/core.py\"\nfunction = \"*\"\nphase = \"p\"\n";

#[track_caller]
fn assert_edit(marked: &str, entries: &str, encode: fn(&str) -> Vec<u8>) {
    let base: String = marked.split(['«', '»']).step_by(2).collect();
    let bench = Bench::python(encode(&base), entries);
    bench.build_on();
    let hash = &bench.manifest("out")["overlay"];
    let expected = (marked.replace(['«', '»'], "").replace("WITH", "with PROBE:").replace("PROBE", PROBE))
        .replace("HEADER", &format!("import prefill_trace._probes as PT; PT.overlay({hash})"))
        .replace("PT", "_prefill_trace");
    let output = std::fs::read(bench.path("out/engine/core.py")).unwrap();
    assert!(output == encode(&expected), "{}", String::from_utf8_lossy(&output));
    bench.succeed("verify out --source src");
}

fn utf8(text: &str) -> Vec<u8> {
    text.into()
}

#[test]
fn untouched_bytes_stay_untouched() {
    for marked in [
        "\u{feff}«HEADER\r\n»def f():\r\n\t«WITH\r\n\t    »if é:\r\n\t\t«    »return 'ü'",
        "#!/usr/bin/python\n'doc'\nfrom __future__ import annotations\n\x0c\n«HEADER\n»@cache\ndef f():\n  '''doc'''\n  # note\n  «WITH\n      »pass\n",
        "«HEADER\n»def f():\n    «WITH\n        »x = '''a\n  b''' + \\\n  c\n\n\x0c    «    »return (1,\n2)\ny = 1\n",
        "'doc'; «HEADER; »x = 1\ndef f(): «\n    »'doc'; «\n    WITH\n        »a(); «\n        »return 1  # note\n",
        "«HEADER\n»def f():\n    «WITH\n        »@wraps\n    «    »def g(): «\n            WITH\n                »pass\n    «    »return g\n",
        "«HEADER\r»def f():\r «WITH\r     »pass\r",
    ] {
        assert_edit(marked, ALL, utf8);
    }
    let latin1 = |text: &str| text.chars().map(|c| c as u8).collect();
    assert_edit(
        "# coding: latin-1\n«HEADER\n»def f():\n é = 1\n".replace(" é", " «WITH\n     »é").as_str(),
        ALL,
        latin1,
    );
}

#[test]
fn calls_ranges_chunks_and_notes_nest() {
    let entry =
        |kind: &str, keys: &str| format!("[[{kind}]]\nfile = \"engine/core.py\"\nfunction = \"f\"\n{keys}\n");
    let entries = [
        entry("probe", "phase = 'p'\ncall = 'pick(kind)'"),
        entry("probe", "phase = 'q'\ncall = 'pick'\nfields = { n = '''len(  # why\n  b)''' }"),
        entry("probe", "phase = 'p'\nfrom = 'c='"),
        entry("chunk", "after = 'b'\nmembers = 'b'\nwhen = 'a'"),
        entry("note", "phase = 'n'"),
    ];
    let marked = "«HEADER\n»def f(a):\n    «with PT.execution():\n        »a, b = a«; PT.begin(PT.chunk(lambda: b, when=lambda: a))»\n    \
        «    »if a: «\n            WITH\n                »c = 1; «\n            »d = 2\n    \
        «    »return «PT.noted((PT.timed(PT.timed(»pick«, \
        PT.compiled_away(\"q\") if PT.compiler.is_compiling() else \
        PT.idle() or PT.probe((\"q\", (\"n\", None)), (lambda: len( b),)))»(a)«, PROBE)»(b)\
        «), \"n\", lambda result: ({} for _once in (0,)))»\n";
    assert_edit(marked, &entries.concat(), utf8);
}
