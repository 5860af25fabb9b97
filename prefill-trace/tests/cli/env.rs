use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Ran, run_with};

fn env(files: &[(&str, &str)], format: &str, variables: &[(&str, &str)]) -> Ran {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let home = folder.path().join("home");
    let variables = [&[("HOME", home.to_str().unwrap())], variables].concat();
    run_with(folder.path(), &format!("env {} --format {format}", files[0].0), &variables)
}

#[test]
fn it_reads_what_people_write() {
    let text = "\u{feff}# comment\r\n\r\nsource ../base.env\r\n. ~/own.env\r\n  export A = one two # comment\r\nB='$A \"x\" `y`'\r\n\
        C=\"$A\\$ ${BASE}s \\n\"#1\nD=${NONE:-${EMPTY:-\"a b\"}}\nE=${A:?unused}${A:-$NONE}\nF=$OUTER\nJSON={\"a b\": \"$x #\"} # c\n\
        MIXED={\"n\":$BASE}\nLINES=\"1\n2\"\nBASE=2\nEMPTY= # none\nPRICE=5$\nsource=s\nexport OUTER";
    let files = [("in/main.env", text), ("base.env", "BASE=1\rEMPTY="), ("home/own.env", "OWN=yes")];
    let expected = json!({"A": "one two", "B": "$A \"x\" `y`", "BASE": "2", "C": "one two$ 1s \\n#1", "D": "a b",
        "E": "one twoone two", "EMPTY": "", "F": "outer", "JSON": "{\"a b\": \"$x #\"}", "LINES": "1\n2", "MIXED": "{\"n\":1}",
        "OUTER": "outer", "OWN": "yes", "PRICE": "5$", "source": "s"});
    assert_eq!(env(&files, "json", &[("OUTER", "outer")]).json()["env"], expected);
}

#[test]
fn a_mistake_is_an_error_with_its_file_and_line() {
    for (line, message) in [
        ("A=$(touch x)", "command substitution"),
        ("A=\"`touch x`\"", "command substitution"),
        ("A=${OK:-$(touch x)}", "command substitution"),
        ("touch x", "commands are never run"),
        ("A=$NONE", "NONE is not defined"),
        ("A=${NONE:?give the model}", "NONE is not set: give the model"),
        ("A=${OK%x}", "${A:-default}"),
        ("A='open", "never closed"),
        ("source main.env", "includes itself"),
        ("source absent.env", "cannot read absent.env"),
        ("A=$PREFILL_TRACE_KEY", "must not be copied"),
    ] {
        let ran =
            env(&[("main.env", "\nsource b.env"), ("b.env", &format!("OK=\"1\n\"\n{line}"))], "json", &[]);
        let names_it = ran.stderr.contains("main.env line 2: b.env line 3") && ran.stderr.contains(message);
        assert!(ran.code == 2 && ran.stdout.is_empty() && names_it, "{line}: {}", ran.stderr);
    }
}

#[test]
fn utf16_is_read_and_another_encoding_is_named_by_its_line() {
    let folder = TempDir::new().unwrap();
    let text = "\u{feff}A=1\r\nB=café\r\n";
    let read = |bytes: Vec<u8>| {
        std::fs::write(folder.path().join("é.env"), bytes).unwrap();
        crate::run(folder.path(), "env é.env --format json")
    };
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(
            read(text.encode_utf16().flat_map(order).collect()).json()["env"],
            json!({"A": "1", "B": "café"})
        );
    }
    assert!(read(b"A=1\nB=caf\xe9\n".into()).stderr.contains("é.env line 2 is not valid UTF-8"));
}

#[test]
fn a_file_that_would_blow_up_is_refused() {
    let doubling = format!("A=xx\n{}", "A=$A$A\n".repeat(64));
    let chain = |times| {
        Vec::from_iter((0..40).map(|at| (format!("{at}"), format!("source {}\n", at + 1).repeat(times))))
    };
    let mut fanning = chain(2);
    fanning[25].1.clear();
    for (files, limit) in [
        (vec![("a".into(), doubling)], "6 MiB"),
        (chain(1), "limit of 32"),
        (fanning, "limit of 1000"),
        (vec![("a".into(), "source /dev/zero".into())], "16 MiB"),
    ] {
        let ran = env(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text))), "json", &[]);
        assert!(ran.code == 2 && ran.stderr.contains(limit), "{}", ran.stderr);
    }
}

#[test]
fn random_values_come_back_as_a_shell_reads_them_and_random_text_never_panics() {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        "a",
        "é",
        "1/2",
        "$X",
        "${X}",
        "${NONE:-d}",
        "${X:-d}",
        "' $X\" #'",
        "\" ${X} ' #\"",
        "\\$",
        "\\ ",
        "\"\\\"\\\\\"",
        "'\n'",
        "\"\"",
    ];
    let value = |random: &mut fastrand::Rng| {
        String::from_iter(
            (0..random.usize(1..6)).map(|_| random.choice(pieces).unwrap().replace("$X", "$X.")),
        )
    };
    let lines: String = (0..500).map(|number| format!("V{number}={}\n", value(&mut random))).collect();
    let text = format!("X='x y'\n{lines}");
    let print = format!(
        "{text}printf '%s\\0' {}",
        String::from_iter((0..500).map(|number| format!("\"$V{number}\" ")))
    );
    let by_shell = String::from_utf8(
        Command::new("sh").args(["-c", &print]).env_remove("NONE").output().unwrap().stdout,
    )
    .unwrap();
    let ours = env(&[("a.env", &text)], "json", &[]).json();
    assert_eq!(
        by_shell,
        String::from_iter(
            (0..500).map(|number| format!("{}\0", ours["env"][format!("V{number}")].as_str().unwrap()))
        )
    );

    let scraps = [
        "A", "=", "A=", "$", "${", "}", ":-", ":?", "'", "\"", "\\", "\n", " ", "#", "~", "[", "{", "é",
        "\0", "export ", "source ",
    ];
    for _ in 0..300 {
        let text = format!(
            "A={}",
            String::from_iter((0..random.usize(..12)).map(|_| random.choice(scraps).unwrap()))
        );
        let ran = env(&[("a.env", &text)], "json", &[]);
        assert!(
            ran.code == 0 || (ran.code == 2 && ran.stderr.contains("a.env line ")),
            "{text:?}: {}",
            ran.stderr
        );
    }
}

#[test]
fn the_flight_folder_is_mounted_so_that_rings_outlive_the_container() {
    let launch = env(&[("a.env", "PREFILL_TRACE=1\nPREFILL_TRACE_FLIGHT_DIR=rings")], "json", &[]).json();
    let rings = &launch["env"]["PREFILL_TRACE_FLIGHT_DIR"];
    assert_eq!(launch["mounts"][1], json!({"source": rings, "target": rings, "read_only": false}));
}

#[test]
fn switched_off_each_shipped_config_is_exactly_its_base() {
    let configs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("configs").join("launch");
    for name in ["vllm", "sglang", "demo"] {
        for format in ["shell", "docker", "compose", "kubernetes", "json"] {
            let off = [("PREFILL_TRACE", "0"), ("PREFILL_TRACE_KEY", "secret")];
            let [base, traced] = ["", "-trace"]
                .map(|kind| run_with(&configs, &format!("env {name}{kind}.env --format {format}"), &off));
            assert!(
                base.code == 0 && traced.stdout == base.stdout && !base.stdout.contains("PREFILL"),
                "{}",
                traced.stderr
            );
        }
    }
}

const AWKWARD: &str = "a b \"c\" 'd' $HOME $(e) ,f\\\ng";

/// With an awkward value, an awkward trace folder and a key.
fn awkward(format: &str) -> (Ran, String) {
    let folder = TempDir::new().unwrap();
    let dir = format!("{}/a b,\"$c\"", folder.path().display());
    let file = "PREFILL_TRACE=on\nPREFILL_TRACE_KEY=secret\nPREFILL_TRACE_DIR=$DIR\nA=$AWKWARD\nOVERLAYS=/x=/t/ /y=/t";
    let ran = env(&[("a.env", file)], format, &[("AWKWARD", AWKWARD), ("DIR", &dir)]);
    assert!(
        ran.code == 0
            && !format!("{}{}", ran.stdout, ran.stderr).contains("=secret")
            && !ran.stdout.contains("\"secret\"")
    );
    (ran, dir)
}

fn words_printed_by(script: &str) -> Vec<String> {
    let output =
        Command::new("sh").args(["-c", script]).env("PREFILL_TRACE_KEY", "from the shell").output().unwrap();
    String::from_utf8(output.stdout).unwrap().split_terminator('\0').map(String::from).collect()
}

#[test]
fn text_stays_text_and_the_key_goes_by_name_in_every_dialect() {
    let shell = awkward("shell").0.stdout;
    let printed =
        words_printed_by(&format!("{shell}printf '%s\\0' \"$A\" \"$OVERLAYS\" \"$PREFILL_TRACE_KEY\""));
    assert_eq!(printed, [AWKWARD, "/y=/t", "from the shell"]);

    let (docker, dir) = awkward("docker");
    let words = words_printed_by(&format!("printf '%s\\0' {}", docker.stdout));
    let in_csv = dir.replace('"', "\"\"");
    let writable = format!("type=bind,\"source={in_csv}\",\"target={in_csv}\"");
    for word in
        [&format!("A={AWKWARD}"), "PREFILL_TRACE_KEY", "type=bind,source=/y,target=/t,readonly", &writable]
    {
        assert!(words.iter().any(|found| found == word), "{word} in {words:?}");
    }

    let (compose, dir) = awkward("compose");
    let service = compose.json()["services"]["engine"].take();
    let doubled = |text: &str| Value::from(text.replace('$', "$$"));
    assert_eq!(
        (&service["environment"]["A"], service["environment"].get("PREFILL_TRACE_KEY")),
        (&doubled(AWKWARD), Some(&Value::Null))
    );
    assert!(
        service["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|volume| volume["source"] == doubled(&dir) && volume["read_only"] == false)
    );

    let container = awkward("kubernetes").0.json()["spec"]["containers"][0].take();
    assert_eq!(container["env"][0], json!({"name": "A", "value": doubled(AWKWARD)}));
    assert_eq!(container["env"][3]["valueFrom"]["secretKeyRef"]["key"], "PREFILL_TRACE_KEY");
    assert_eq!(
        container["volumeMounts"][0],
        json!({"name": "prefill-trace-0", "mountPath": "/t", "readOnly": true})
    );

    let plain = awkward("json").0.json();
    assert_eq!([&plain["env"]["A"], &plain["env_by_name"]], [&json!(AWKWARD), &json!(["PREFILL_TRACE_KEY"])]);
    assert!(env(&[("a.env", "OVERLAYS=/x=/a:b")], "kubernetes", &[]).stderr.contains("cannot mount at /a:b"));
}

#[test]
fn a_folder_in_memory_is_made_again_after_a_reboot_and_any_user_may_write_to_ours() {
    use std::os::unix::fs::PermissionsExt;

    let memory = TempDir::new_in("/dev/shm").unwrap();
    let rings = memory.path().join("rings").display().to_string();
    let file = format!("PREFILL_TRACE=1\nPREFILL_TRACE_FLIGHT_DIR={rings}");
    let words =
        words_printed_by(&format!("printf '%s\\0' {}", env(&[("a.env", &file)], "docker", &[]).stdout));
    assert!(words.windows(2).any(|pair| pair[0] == "--volume" && pair[1] == format!("{rings}:{rings}")));
    assert_eq!(std::fs::metadata(&rings).unwrap().permissions().mode() & 0o7777, 0o1777);

    let compose = env(&[("a.env", &file)], "compose", &[]).json();
    let volumes = compose["services"]["engine"]["volumes"].as_array().unwrap();
    assert!(
        volumes.iter().any(|volume| volume["source"] == rings && volume["bind"]["create_host_path"] == true)
    );
}

#[test]
fn kubernetes_says_which_folder_only_root_could_write_to_and_kind_is_for_it_alone() {
    let file = [("a.env", "PREFILL_TRACE=1\nPREFILL_TRACE_DIR=/data/traces")];
    assert!(
        env(&file, "kubernetes --kind Deployment", &[])
            .stderr
            .contains("/data/traces makes it for root alone")
    );
    assert!(env(&file, "json --kind deployment", &[]).stderr.contains("--kind is for --format kubernetes"));
}
