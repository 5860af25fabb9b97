//! Starts `prefill-trace serve` on a free port, and asks it things.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

/// It is killed when this is dropped.
pub struct Service {
    pub process: Child,
    pub url: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: Vec<u8>,
}

/// It takes no status for an error, and uses no proxy.
pub fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(Duration::from_secs(60))).build().new_agent()
}

impl Service {
    /// Runs `serve` with these arguments in `folder`.
    pub fn start(folder: &Path, arguments: &str) -> Self {
        Self::start_with(folder, arguments, &[])
    }

    pub fn start_with(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_prefill-trace"));
        command.arg("serve").args(arguments.split(' '));
        if !arguments.contains("--listen") {
            command.arg("--listen=127.0.0.1:0");
        }
        command.current_dir(folder).env_clear().envs(variables.iter().copied());
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = lines.find_map(|line| {
            eprintln!("{line}");
            Some(line.strip_prefix("listening on ")?.to_owned())
        });
        std::thread::spawn(move || lines.for_each(|line| eprintln!("{line}")));
        Self { process, url: url.expect("the service did not start") }
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn get(&self, route: &str) -> Reply {
        self.ask("GET", route, &[], b"")
    }

    pub fn ask(&self, method: &str, route: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}{route}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = match body {
            [] if method != "PUT" => agent().run(request.body(()).unwrap()),
            body => agent().run(request.body(body).unwrap()),
        };
        let (head, body) = response.unwrap().into_parts();
        let mut reply = Reply { status: head.status.as_u16(), headers: head.headers, body: Vec::new() };
        body.into_reader().read_to_end(&mut reply.body).unwrap();
        reply
    }

    /// A connection on which these very bytes have been sent.
    pub fn send(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Reply {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The body of a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{} {}", self.status, self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The JSON lines of a success.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{}", self.text());
        self.text().lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, words: &str) {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_else(|_| self.text().into());
        let message = body["error"].as_str().unwrap_or_default();
        assert!(self.status == status && message.contains(words), "{} {body}", self.status);
    }
}
