"""The sidecar and the systemd unit in configs/, each checked by its own tool and then run."""

import configparser
import json
import shlex
import shutil
from urllib.error import HTTPError

import pytest
from patches import kubectl, tracing_patch
from recorded import need
from services import serving
from support import ROOT, command

TOKEN = "a-token-of-some-length"
UNIT = ROOT / "configs/systemd/prefill-trace.service"


def assert_serves(work, host, words, places):
    """Runs a command line with each of its folders moved to `places`, and on loopback."""
    words = [word for word in words if word != "--listen=0.0.0.0:9810"]
    for old, new in places.items():
        assert any(old in word for word in words), old
        words = [word.replace(old, str(new)) for word in words]
        new.mkdir(exist_ok=True)
    start = words.index("prefill-trace")
    assert words[start + 1] == "serve"
    work.write("secrets/token", TOKEN)
    host.start(0)
    with serving(*words[start + 2 :], inside=words[:start]) as service:
        info = json.load(service.open("/v1/info", headers={"Authorization": f"Bearer {TOKEN}"}))
        assert (info["runs"][0]["state"], info["kept"]["capacity_bytes"]) == ("running", 2**30)
        with pytest.raises(HTTPError, match="401"):
            service.open("/v1/info")


def test_the_sidecar_sees_what_the_patched_engine_writes_and_its_command_serves_it(work, host):
    tracing = tracing_patch(work, "vllm", "deployment")
    pod = {"spec": {"containers": [{"name": "engine", "image": "engine"}]}}
    workload = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "a"},
        "spec": {"template": pod},
    }
    for patch in f"--patch={tracing}", f"--patch-file={ROOT}/configs/kubernetes/sidecar.yaml":
        file = work.write("workload.json", json.dumps(workload))
        workload = json.loads(
            command(kubectl(), "patch", "--local", "-f", file, patch, "--output=json").stdout
        )

    spec = workload["spec"]["template"]["spec"]
    (engine,), (sidecar,) = spec["containers"], spec["initContainers"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}

    def on_node(container, path):
        (mount,) = [mount for mount in container["volumeMounts"] if mount["mountPath"] == path]
        return volumes[mount["name"]]["hostPath"], mount["subPath"]

    variables = {variable["name"]: variable["value"] for variable in engine["env"]}
    for folder in variables["PREFILL_TRACE_DIR"], variables["PREFILL_TRACE_FLIGHT_DIR"]:
        assert on_node(sidecar, folder) == on_node(engine, folder)
    (writable,) = [mount["mountPath"] for mount in sidecar["volumeMounts"] if not mount.get("readOnly")]
    (secrets,) = [
        mount["mountPath"] for mount in sidecar["volumeMounts"] if "secret" in volumes[mount["name"]]
    ]
    places = {
        writable: work.folder / "kept",
        secrets: work.folder / "secrets",
        variables["PREFILL_TRACE_DIR"]: host.traces,
    }
    assert_serves(work, host, sidecar["command"] + sidecar["args"], places)


def test_systemd_accepts_the_unit_and_its_command_serves_the_launch_files_folder(work, host):
    installed = UNIT.read_text().replace(
        "ExecStart=prefill-trace", f"ExecStart={shutil.which('prefill-trace')}"
    )
    checked = command(need("systemd-analyze"), "verify", work.write(UNIT.name, installed))
    assert UNIT.name not in checked.stdout + checked.stderr

    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    assert "/var/tmp/prefill-traces" in (ROOT / "configs/launch/vllm-trace.env").read_text()
    places = {
        "/var/tmp/prefill-traces": host.traces,
        "${CREDENTIALS_DIRECTORY}": work.folder / "secrets",
        "${STATE_DIRECTORY}": work.folder / "kept",
    }
    assert_serves(work, host, shlex.split(unit["Service"]["ExecStart"]), places)
