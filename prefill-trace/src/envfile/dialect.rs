//! Each reader of variables has its own quoting, so each gets its own text. Compose and Kubernetes
//! get JSON, which they read as YAML, and in which a string can only be a string.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::{KEY, Resolved};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Dialect {
    /// `export` lines, with the mounts in OVERLAYS
    Shell,
    /// Arguments of `docker run`, quoted for a shell
    Docker,
    /// A compose override file
    Compose,
    /// A patch for a pod's spec
    Kubernetes,
    /// `env` and `mounts`
    Json,
}

impl Dialect {
    pub(super) fn write(self, resolved: &Resolved, name: &str) -> Result<String> {
        let document = match self {
            Self::Shell => return shell(resolved),
            Self::Docker => return docker(resolved),
            Self::Compose => compose(resolved, name),
            Self::Kubernetes => kubernetes(resolved, name)?,
            Self::Json => json!({
                "env": resolved.variables,
                "env_by_name": Vec::from_iter(resolved.passes_key.then_some(KEY)),
                "mounts": Vec::from_iter(resolved.mounts.iter()),
            }),
        };
        // YAML refuses these, or takes them for line breaks, unless they are escaped.
        let escape = |c: char| match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' => format!("\\u{:04x}", u32::from(c)),
            _ => c.into(),
        };
        Ok(serde_json::to_string_pretty(&document)?.chars().map(escape).collect::<String>() + "\n")
    }
}

fn shell(resolved: &Resolved) -> Result<String> {
    let mut pairs = Vec::new();
    for mount in resolved.mounts.iter().filter(|mount| mount.read_only) {
        let pair = format!("{}={}", mount.source, mount.target);
        let fits = !pair.contains(char::is_whitespace) && !mount.source.contains('=');
        ensure!(
            fits,
            "OVERLAYS cannot hold the mount {pair:?}; use paths with no space or `=`, or another --format"
        );
        pairs.push(pair);
    }
    let overlays = (!pairs.is_empty()).then(|| ("OVERLAYS".to_owned(), pairs.join(" ")));
    let export =
        |(name, value): (String, String)| Ok(format!("export {name}={}\n", shlex::try_quote(&value)?));
    let key = resolved.passes_key.then(|| Ok(format!("export {KEY}=\"${{{KEY}:?set it in this shell}}\"\n")));
    resolved.variables.clone().into_iter().chain(overlays).map(export).chain(key).collect()
}

fn docker(resolved: &Resolved) -> Result<String> {
    let variables = resolved.variables.iter().map(|(name, value)| format!("{name}={value}"));
    let mut words: Vec<_> = variables
        .chain(resolved.passes_key.then(|| KEY.into()))
        .flat_map(|word| ["--env".into(), word])
        .collect();
    // The value of --mount is a line of CSV.
    let field = |key: &str, path: &str| match path.contains([',', '"', '\n']) {
        true => format!("\"{key}={}\"", path.replace('"', "\"\"")),
        false => format!("{key}={path}"),
    };
    for mount in resolved.mounts.iter() {
        let access = if mount.read_only { ",readonly" } else { "" };
        words.extend([
            "--mount".into(),
            format!(
                "type=bind,{},{}{access}",
                field("source", &mount.source),
                field("target", &mount.target)
            ),
        ]);
    }
    Ok(shlex::try_join(words.iter().map(String::as_str))? + "\n")
}

/// Compose and Kubernetes both expand `$`, and read `$$` as one.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn compose(resolved: &Resolved, service: &str) -> Value {
    let variables = resolved.variables.iter().map(|(name, value)| (name.clone(), literal(value).into()));
    let environment: Map<_, _> =
        variables.chain(resolved.passes_key.then(|| (KEY.into(), Value::Null))).collect();
    let volumes = resolved.mounts.iter().map(|mount| {
        json!({"type": "bind", "source": literal(&mount.source), "target": literal(&mount.target), "read_only": mount.read_only})
    });
    json!({"services": {service: {"environment": environment, "volumes": Vec::from_iter(volumes)}}})
}

fn kubernetes(resolved: &Resolved, container: &str) -> Result<Value> {
    let variables =
        resolved.variables.iter().map(|(name, value)| json!({"name": name, "value": literal(value)}));
    let key = json!({"name": KEY, "valueFrom": {"secretKeyRef": {"name": "prefill-trace", "key": KEY}}});
    let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
    for (number, mount) in resolved.mounts.iter().enumerate() {
        ensure!(
            !mount.target.contains(':'),
            "Kubernetes cannot mount at {}; use a path with no `:`",
            mount.target
        );
        let (name, kind) =
            (format!("prefill-trace-{number}"), if mount.read_only { "" } else { "DirectoryOrCreate" });
        mounts.push(json!({"name": name, "mountPath": mount.target, "readOnly": mount.read_only}));
        volumes.push(json!({"name": name, "hostPath": {"path": mount.source, "type": kind}}));
    }
    let variables: Vec<_> = variables.chain(resolved.passes_key.then_some(key)).collect();
    Ok(
        json!({"spec": {"containers": [{"name": container, "env": variables, "volumeMounts": mounts}], "volumes": volumes}}),
    )
}
