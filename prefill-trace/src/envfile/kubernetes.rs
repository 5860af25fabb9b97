//! A strategic merge patch that adds the variables and the mounts to one container.

use std::path::Path;

use anyhow::{Result, ensure};
use cli_support::say;
use serde_json::{Value, json};

use super::mounts::Mount;
use super::resolve::Resolved;
use super::variables::{KEY, without_expansion};

/// Every node has these from its boot, and anyone may write to them.
const OPEN_FOLDERS: [&str; 2] = ["/var/tmp", "/dev/shm"];

/// What is patched.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Kind {
    #[default]
    Pod,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
}

pub(super) fn patch(resolved: &Resolved, container: &str, kind: Kind) -> Result<Value> {
    let pod = json!({"spec": pod_spec(resolved, container)?});
    let in_template = |pod| json!({"spec": {"template": pod}});
    Ok(match kind {
        Kind::Pod => pod,
        Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet | Kind::Job => in_template(pod),
        Kind::CronJob => json!({"spec": {"jobTemplate": in_template(pod)}}),
    })
}

fn pod_spec(resolved: &Resolved, container: &str) -> Result<Value> {
    let mut variables: Vec<_> = resolved
        .variables
        .iter()
        .map(|(name, value)| json!({"name": name, "value": without_expansion(value)}))
        .collect();
    if resolved.passes_key {
        let secret = json!({"name": "prefill-trace", "key": KEY});
        variables.push(json!({"name": KEY, "valueFrom": {"secretKeyRef": secret}}));
    }
    let mut mounts = Vec::new();
    let mut volumes = Vec::new();
    for (number, mount) in resolved.mounts.iter().enumerate() {
        ensure!(
            !mount.target.contains(':'),
            "Kubernetes cannot mount at {}; use a path with no `:`",
            mount.target
        );
        let name = format!("prefill-trace-{number}");
        let mut volume_mount = json!({"name": name, "mountPath": mount.target, "readOnly": mount.read_only});
        let (host_path, sub_path) = host_path(mount);
        if let Some(sub_path) = sub_path {
            volume_mount["subPath"] = sub_path.into();
        }
        mounts.push(volume_mount);
        volumes.push(json!({"name": name, "hostPath": host_path}));
    }
    let container = json!({"name": container, "env": variables, "volumeMounts": mounts});
    Ok(json!({"containers": [container], "volumes": volumes}))
}

/// The kubelet makes a missing `hostPath` writable by root alone. A missing `subPath` gets the mode of its volume,
/// and the container still sees only that part.
fn host_path(mount: &Mount) -> (Value, Option<&str>) {
    if mount.read_only {
        return (json!({"path": mount.source, "type": ""}), None);
    }
    for open in OPEN_FOLDERS {
        if let Ok(inside) = Path::new(&mount.source).strip_prefix(open) {
            return (json!({"path": open, "type": "Directory"}), inside.to_str());
        }
    }
    say(format_args!(
        "note: a node that lacks {} makes it for root alone. For a pod of another user, create it there, or choose \
         a folder under {}",
        mount.source, OPEN_FOLDERS[0]
    ));
    (json!({"path": mount.source, "type": "DirectoryOrCreate"}), None)
}
