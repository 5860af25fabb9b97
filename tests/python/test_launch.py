"""`prefill-trace run` and `env` with overlays."""

import compileall
import json
import py_compile
import shutil
import sys

import pytest
from support import ROOT, Run, command
from workers import eventually

ENGINE = "def step(tokens):\n    return 'base'\n"
CHUNK = "[[chunk]]\nfile = 'engine/core.py'\nfunction = 'step'\nmembers = '[(None, 0, tokens)]'\n"
MAIN = "import engine.core; print(engine.core.step(8))"


@pytest.fixture
def engine(work):
    """An installed engine, whose bytecode is stale and would be trusted."""
    work.write("site/engine/__init__.py", "")
    core = work.write("site/engine/core.py", ENGINE)
    compileall.compile_file(core, quiet=1, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    work.write("recipe.toml", f"name = 'test'\npackage = 'engine'\n{CHUNK}")
    return core


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def run(work, *words, status=0, cwd=None, **env):
    out = work.folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    env = {"XDG_CACHE_HOME": work.folder / "cache", "PYTHONDONTWRITEBYTECODE": 1, **env}
    done = command(
        "prefill-trace", "run", "--out", out, *words, env=env, cwd=cwd or work.folder, status=status
    )
    return Run(done, out)


def test_it_finds_the_package_of_a_virtual_environments_own_command_and_traces_its_workers(work, engine):
    command(sys.executable, "-m", "venv", "--without-pip", work.folder / "venv")
    # What an editable install leaves.
    site = next(work.folder.glob("venv/lib/*/site-packages"))
    (site / "engine.pth").write_text(str(work.folder / "site"))
    (site / "sitecustomize.py").write_text("print('customized')")
    worker = f"os.environ['RANK'] = '1'; subprocess.run([sys.executable, '-c', {MAIN!r}])"
    serve = work.write(
        "venv/bin/serve", f"#!{work.folder}/venv/bin/python\nimport os, subprocess, sys\n{MAIN}\n{worker}\n"
    )
    serve.chmod(0o755)
    before = contents(work.folder / "site")
    for _ in range(2):
        traced = run(work, "--recipe", "recipe.toml", "--", serve)
        assert sorted(traced.stdout.split()) == ["base", "base", "customized", "customized"]
        assert traced.column("chunk.total", "rank") == [0, 1] and "2 ranks, 1 chunk." in traced.stderr
    (cached,) = (work.folder / "cache/prefill-trace/overlays").iterdir()
    assert contents(work.folder / "site") == before

    (cached / "prefill_trace/_api.py").write_text("")
    refused = run(work, "--recipe", "recipe.toml", "--", serve, status=2)
    assert "_api.py has changed" in refused.stderr and not refused.stdout


def test_it_says_when_the_package_is_missing_or_the_overlay_never_ran(work, engine):
    recipe = ["--recipe", "recipe.toml", "--", sys.executable]
    assert "cannot import engine" in run(work, *recipe, "-c", MAIN, status=2).stderr
    assert "the overlay never ran" in run(work, *recipe, "-c", "pass", PYTHONPATH="site").stderr
    assert run(work, *recipe, work.write("site/script.py", MAIN)).one("chunk.total")


def resolved(work, text, status=0):
    lines = f"PREFILL_TRACE=1\nPREFILL_TRACE_OVERLAY=on\nPREFILL_TRACE_TARGET=/tmp/site/\n{text}"
    done = command(
        "prefill-trace", "env", work.write("a.env", lines), "--format=json", cwd=work.folder, status=status
    )
    return json.loads(done.stdout) if status == 0 else done.stderr


def test_the_operators_own_patch_never_vanishes_and_a_tampered_tree_stops_the_launch(work, engine):
    work.build(work.folder / "recipe.toml", work.folder / "site")
    work.write("patched/engine/core.py", ENGINE.replace("base", "patched"))
    for mounts in ["patched/engine/core.py=/tmp/site/engine/core.py", "patched/engine=/tmp/site/engine"]:
        assert "that patch would vanish" in resolved(work, f"OVERLAYS={mounts}", status=2)

    shutil.rmtree(work.folder / "on")
    work.build(work.folder / "recipe.toml", work.folder / "patched")
    mounts = resolved(work, "OVERLAYS=patched/engine/core.py=/tmp/site//engine/core.py /a=/other")["mounts"]
    assert {mount["target"]: (mount["source"], mount["read_only"]) for mount in mounts} == {
        "/other": ("/a", True),
        "/tmp/site/engine/core.py": (f"{work.folder}/on/engine/core.py", True),
        "/tmp/site/prefill_trace": (f"{work.folder}/on/prefill_trace", True),
        f"{work.folder}/prefill-traces": (f"{work.folder}/prefill-traces", False),
    }
    assert len(mounts) == 4
    (work.folder / "on/prefill_trace/_native.abi3.so").unlink()
    assert "_native.abi3.so is missing" in resolved(work, "", status=2)


def test_real_mounts_run_the_on_tree_over_stale_bytecode_and_leave_the_host_alone(work, engine):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    work.build(work.folder / "recipe.toml", work.folder / "site")
    launch, before = resolved(work, ""), contents(work.folder / "site")

    def in_container(variables):
        words = [
            "bwrap",
            "--ro-bind",
            "/",
            "/",
            "--tmpfs",
            "/tmp",
            "--ro-bind",
            engine.parent,
            "/tmp/site/engine",
        ]
        for mount in launch["mounts"]:
            words += ["--ro-bind" if mount["read_only"] else "--bind", mount["source"], mount["target"]]
        # With -S, nothing that is installed here can be imported.
        done = command(
            *words, sys.executable, "-S", "-c", MAIN, env={**variables, "PYTHONPATH": "/tmp/site"}, cwd="/"
        )
        return Run(done, work.folder / "prefill-traces")

    unprotected = {name: value for name, value in launch["env"].items() if name != "PYTHONPYCACHEPREFIX"}
    assert not in_container(unprotected).files
    traced = in_container(launch["env"])
    assert traced.stdout == "base\n" and traced.report()["chunks"] == 1
    assert contents(work.folder / "site") == before


EDITABLE = """
    import sys
    from importlib.machinery import PathFinder

    class Finder:
        def find_spec(name, path=None, target=None):
            return PathFinder.find_spec(name, ["/mnt/checkout"]) if name == "engine" else None

    sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("target", ["/mnt/checkout", "/mnt/site-packages"])
def test_over_an_editable_install_the_right_target_traces_and_a_wrong_one_is_named(work, engine, target):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    work.build(work.folder / "recipe.toml", work.folder / "site")
    launch = resolved(work, f"PREFILL_TRACE_TARGET={target}\nPREFILL_TRACE_SITE=/mnt/site-packages")
    shutil.copytree(work.folder / "site", work.folder / "image/checkout")
    work.write("image/site-packages/editable_finder.py", EDITABLE)
    work.write("image/site-packages/__editable__.pth", "import editable_finder")
    words = ["bwrap", "--dev-bind", "/", "/", "--bind", work.folder / "image", "/mnt"]
    for mount in launch["mounts"]:
        words += ["--ro-bind" if mount["read_only"] else "--bind", mount["source"], mount["target"]]
    main = f"import site; site.addsitedir('/mnt/site-packages'); {MAIN}; print(engine.__file__)"
    done = command(*words, sys.executable, "-S", "-c", main, env=launch["env"], cwd="/")
    traced = Run(done, work.folder / "prefill-traces")

    assert traced.stdout == "base\n/mnt/checkout/engine/__init__.py\n"
    is_right = target == "/mnt/checkout"
    assert len(traced.all("chunk.total")) == is_right
    assert [line.endswith("PREFILL_TRACE_TARGET=/mnt/checkout") for line in traced.warnings] == [True] * (
        not is_right
    )


@pytest.mark.parametrize("place", ["git", "workspace"])
def test_cargo_uses_the_patch_and_the_lock_file_is_left_as_it_was(work, place):
    library = "library" if place == "git" else "app/library"
    work.write(f"{library}/Cargo.toml", "package = { name = 'engine', version = '1.0.0', edition = '2024' }")
    work.write(f"{library}/src/lib.rs", "pub fn step(tokens: usize) -> usize { tokens }")
    source = f"git = 'file://{work.folder}/library'" if place == "git" else "path = 'library'"
    app = "package = { name = 'app', version = '1.0.0', edition = '2024' }"
    work.write("app/Cargo.toml", f"{app}\n[workspace]\n[dependencies]\nengine = {{ {source} }}")
    work.write("app/src/main.rs", 'fn main() { println!("{}", engine::step(8)); }')
    if place == "git":
        git = "git init -q && git add . && git -c user.name=test -c user.email=test commit -qm library"
        command("sh", "-c", git, cwd=work.folder / library)
    entry = "file = '**/lib.rs'\nfunction = 'step'\nmembers = '[trace_runtime::Member::unnamed(0, tokens)]'"
    recipe = work.write("recipe.toml", f"name = 'test'\npackage = 'engine'\n[[chunk]]\n{entry}")
    target = json.loads(command("cargo", "metadata", "--no-deps", cwd=ROOT).stdout)["target_directory"]
    # The builder's own tests have built the runtime's dependencies there, with these flags.
    cargo = {
        "cwd": work.folder / "app",
        "CARGO_TARGET_DIR": f"{target}/tmp/engines",
        "RUSTFLAGS": "-D warnings",
    }
    command("cargo", "generate-lockfile", cwd=cargo["cwd"])
    before = contents(work.folder / "app")

    traced = run(work, "--recipe", recipe, "--", "cargo", "run", "--locked", **cargo)
    assert traced.stdout == "8\n" and traced.one("chunk.total") and contents(work.folder / "app") == before

    # In serve mode `run` has become cargo, and is not there to put the lock file back.
    served = run(
        work, "--recipe", recipe, "--", "cargo", "run", "--locked", PREFILL_TRACE_MODE="serve", **cargo
    )
    assert served.stdout == "8\n" and served.one("chunk.total")
    eventually(lambda: contents(work.folder / "app") == before)

    if place == "git":
        other = shutil.copytree(work.folder / library, work.folder / "other")
        work.write("app/Cargo.toml", f"{app}\n[dependencies]\nengine = {{ {source}, version = '1' }}")
        (other / "Cargo.toml").write_text(
            "package = { name = 'engine', version = '2.0.0', edition = '2024' }"
        )
        work.build(recipe, other)
        file = work.write("a.env", f"PREFILL_TRACE_OVERLAY={work.folder}/on")
        refused = run(work, "--env-file", file, "--", "cargo", "run", status=2, **cargo)
        assert "cargo did not use the patch" in refused.stderr and not refused.stdout
        assert (work.folder / "app/Cargo.lock").read_bytes() == before[work.folder / "app/Cargo.lock"]
