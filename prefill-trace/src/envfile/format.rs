//! Each reader of variables has its own quoting, so each gets its own text. Compose and Kubernetes
//! get JSON, which they read as YAML, and in which a string can only be a string.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::kubernetes;
use super::resolve::Resolved;
use super::variables::{KEY, without_expansion};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    /// `export` lines, with the mounts in OVERLAYS
    Shell,
    /// Arguments of `docker run`, quoted for a shell
    Docker,
    /// A compose override file
    Compose,
    /// A patch for a pod, or for the workload of --kind
    Kubernetes,
    /// `env` and `mounts`
    Json,
}

impl Format {
    /// `name` is that of the compose service or the Kubernetes container.
    pub(crate) fn write(self, resolved: &Resolved, name: &str, kind: kubernetes::Kind) -> Result<String> {
        let document = match self {
            Self::Shell => return shell(resolved),
            Self::Docker => return docker(resolved),
            Self::Compose => compose(resolved, name),
            Self::Kubernetes => kubernetes::patch(resolved, name, kind)?,
            Self::Json => json!({
                "env": resolved.variables,
                "env_by_name": if resolved.passes_key { vec![KEY] } else { vec![] },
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
    let mut text = String::new();
    for (name, value) in &resolved.variables {
        text += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    if !pairs.is_empty() {
        text += &format!("export OVERLAYS={}\n", shlex::try_quote(&pairs.join(" "))?);
    }
    if resolved.passes_key {
        text += &format!("export {KEY}=\"${{{KEY}:?set it in this shell}}\"\n");
    }
    Ok(text)
}

fn docker(resolved: &Resolved) -> Result<String> {
    let mut words = Vec::new();
    for (name, value) in &resolved.variables {
        words.extend(["--env".into(), format!("{name}={value}")]);
    }
    if resolved.passes_key {
        words.extend(["--env".into(), KEY.into()]);
    }
    for mount in resolved.mounts.iter() {
        // Unlike `--mount`, this makes a missing folder, so the container can start again after a reboot.
        if mount.is_lost_at_reboot() && !mount.source.contains(':') {
            words.extend(["--volume".into(), format!("{}:{}", mount.source, mount.target)]);
            continue;
        }
        let source = mount_field("source", &mount.source);
        let target = mount_field("target", &mount.target);
        let access = if mount.read_only { ",readonly" } else { "" };
        words.extend(["--mount".into(), format!("type=bind,{source},{target}{access}")]);
    }
    Ok(shlex::try_join(words.iter().map(String::as_str))? + "\n")
}

/// The value of `--mount` is a line of CSV.
fn mount_field(key: &str, path: &str) -> String {
    if path.contains([',', '"', '\n']) {
        format!("\"{key}={}\"", path.replace('"', "\"\""))
    } else {
        format!("{key}={path}")
    }
}

fn compose(resolved: &Resolved, service: &str) -> Value {
    let mut environment: Map<_, _> = resolved
        .variables
        .iter()
        .map(|(name, value)| (name.clone(), without_expansion(value).into()))
        .collect();
    if resolved.passes_key {
        environment.insert(KEY.into(), Value::Null);
    }
    let mut volumes = Vec::new();
    for mount in resolved.mounts.iter() {
        let mut volume = json!({
            "type": "bind",
            "source": without_expansion(&mount.source),
            "target": without_expansion(&mount.target),
            "read_only": mount.read_only,
        });
        if mount.is_lost_at_reboot() {
            volume["bind"] = json!({"create_host_path": true});
        }
        volumes.push(volume);
    }
    json!({"services": {service: {"environment": environment, "volumes": volumes}}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_field_is_quoted_whole_as_in_csv() {
        assert_eq!(mount_field("source", "/a b"), "source=/a b");
        assert_eq!(mount_field("source", r#"/a,"b""#), r#""source=/a,""b""""#);
    }
}
