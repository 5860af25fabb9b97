//! Long work shows its progress on a terminal, and nowhere else. Here it is long because it waits for its input.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::pty::openpty;
use tempfile::TempDir;

use crate::traces::{rank, text};

const RECIPE: &str = r#"
name = "toy"
package = "engine"
[[probe]]
file = "engine/__init__.py"
function = "forward"
phase = "forward"
"#;
const WIPE_LINE: &str = "\x1b[2K";

fn start(folder: &TempDir, arguments: &str, stderr: Stdio) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_prefill-trace"));
    command
        .args(arguments.split(' '))
        .current_dir(folder)
        .env("TERM", "xterm")
        .env("XDG_CACHE_HOME", folder.path());
    command
        .env_remove("NO_COLOR")
        .env("PYTHONPATH", folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(stderr)
        .spawn()
        .unwrap()
}

fn start_on_terminal(folder: &TempDir, arguments: &str) -> (Child, File) {
    let terminal = openpty(None, None).unwrap();
    (start(folder, arguments, terminal.slave.into()), terminal.master.into())
}

/// With no words, until the command ends.
fn read_until(screen: &mut File, words: Option<&str>) -> String {
    let mut shown = String::new();
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = screen.read(&mut buffer) {
        shown += &String::from_utf8_lossy(&buffer[..length]);
        if words.is_some_and(|words| shown.contains(words)) {
            return shown;
        }
    }
    assert!(words.is_none(), "{shown}");
    shown
}

fn finish_report(mut child: Child) -> String {
    child.stdin.take().unwrap().write_all(text(&rank(0)).as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.stdout.starts_with(b"{"));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_long_read_shows_on_a_terminal_and_is_wiped_at_its_end() {
    let folder = TempDir::new().unwrap();
    let piped = start(&folder, "report /dev/stdin --json", Stdio::piped());
    let (child, mut screen) = start_on_terminal(&folder, "report /dev/stdin --json");
    let mut shown = read_until(&mut screen, Some("reading"));
    std::thread::sleep(Duration::from_millis(300));
    finish_report(child);
    shown += &read_until(&mut screen, None);
    assert!(shown.ends_with(WIPE_LINE), "{shown:?}");
    assert_eq!(finish_report(piped), "");
}

#[test]
fn a_long_overlay_build_shows_on_a_terminal() {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("engine")).unwrap();
    std::fs::write(folder.path().join("engine/__init__.py"), "def forward():\n    pass\n").unwrap();
    std::fs::write(folder.path().join("recipe.toml"), RECIPE).unwrap();
    assert!(Command::new("mkfifo").arg(folder.path().join("wheel")).status().unwrap().success());
    let arguments = "run --recipe recipe.toml --runtime wheel -- python3 -m engine";
    let (mut child, mut screen) = start_on_terminal(&folder, arguments);
    read_until(&mut screen, Some("building the overlay"));
    // Opening the pipe lets the build go on, to find that it is no wheel.
    File::create(folder.path().join("wheel")).unwrap();
    child.wait().unwrap();
}
