import json

import pytest
from patches import kubectl, tracing_patch
from support import command

CONTAINERS = [
    {"name": "proxy", "image": "proxy"},
    {"name": "engine", "image": "engine", "env": [{"name": "OWN", "value": "1"}]},
]
POD = {"spec": {"containers": CONTAINERS, "volumes": [{"name": "weights", "emptyDir": {}}]}}
TEMPLATE = {"spec": {"template": POD}}
WORKLOADS = {
    "Pod": ("v1", POD),
    "Deployment": ("apps/v1", TEMPLATE),
    "StatefulSet": ("apps/v1", TEMPLATE),
    "DaemonSet": ("apps/v1", TEMPLATE),
    "Job": ("batch/v1", TEMPLATE),
    "CronJob": ("batch/v1", {"spec": {"jobTemplate": TEMPLATE}}),
}


@pytest.mark.parametrize("kind", WORKLOADS)
def test_kubectl_applies_the_patch_to_the_engines_container_and_keeps_the_rest(work, kind):
    patch = tracing_patch(work, "sglang", kind)
    version, body = WORKLOADS[kind]
    workload = work.write(
        "workload.json", json.dumps({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, **body})
    )

    apply = [kubectl(), "patch", "--local", "--filename", workload, "--patch", patch, "--output=json"]
    spec = json.loads(command(*apply).stdout)["spec"]
    for level in ["jobTemplate", "template"]:
        spec = spec[level]["spec"] if level in spec else spec
    containers = {container["name"]: container for container in spec["containers"]}
    assert containers["proxy"] == CONTAINERS[0] and containers["engine"]["image"] == "engine"
    variables = {variable["name"]: variable["value"] for variable in containers["engine"]["env"]}
    assert (variables["OWN"], variables["PREFILL_TRACE"]) == ("1", "1")

    volumes = {volume["name"]: volume.get("hostPath") for volume in spec["volumes"]}
    mounts = {mount["mountPath"]: mount for mount in containers["engine"]["volumeMounts"]}
    assert "weights" in volumes
    assert (
        volumes[mounts["/sgl-workspace/sglang/python/engine/core.py"]["name"]]["path"]
        == f"{work.folder}/on/engine/core.py"
    )
    # Each is made inside a folder that a node has from its boot, with that folder's mode.
    for variable, parent in [("PREFILL_TRACE_DIR", "/var/tmp"), ("PREFILL_TRACE_FLIGHT_DIR", "/dev/shm")]:
        mount = mounts[variables[variable]]
        assert volumes[mount["name"]]["path"] == parent
        assert f"{parent}/{mount['subPath']}" == variables[variable]
