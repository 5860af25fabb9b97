"""With a probe in every function, other projects' own tests still pass."""

import re
import shutil
import sys

import downloads
import pytest
from support import path_of

ON = {"PREFILL_TRACE_SCOPE": "all"}


def recipe(work, package, files):
    return work.write(
        "all.toml", f'name = "all"\npackage = "{package}"\n[[probe]]\nfile = "{files}"\nfunction = "*"\n'
    )


def assert_recorded(run, at_least):
    assert len({row["phase"] for row in run.rows if "wall_ms" in row}) >= at_least
    assert not run.all("trace.gap") and len(run.all("trace.close")) == len(run.files)


@pytest.mark.parametrize("name, version, functions", [("semver", "1.0.26", 60), ("strsim", "0.11.1", 100)])
def test_a_crate(work, name, version, functions):
    base = shutil.copytree(downloads.crate(name, version), work.folder / "base")
    work.build(recipe(work, name, "src/**/*.rs"), base)

    def results(folder, **env):
        target = downloads.CACHE / "crates-target"
        run = work.start("cargo", "test", cwd=folder, CARGO_TARGET_DIR=target, **env)
        warnings = sorted(re.findall(r"^warning: (?!`).*", run.stderr, re.MULTILINE))
        return run, (re.findall(r"test result: ok. (\d+) passed", run.stdout), warnings)

    (_, expected), (off, found_off) = results(base), results(work.folder / "on", PREFILL_TRACE=0)
    on, found_on = results(work.folder / "on", **ON)
    assert found_off == found_on == expected and sum(map(int, expected[0])) > 20 and not off.files
    assert_recorded(on, functions)


@pytest.mark.parametrize(
    "name, version, folder, files, tests",
    [
        ("toolz", "1.0.0", ".", "toolz/*.py", "toolz/tests"),
        ("cachetools", "5.5.2", "src", "cachetools/*.py", "tests"),
    ],
)
def test_a_python_package(work, name, version, folder, files, tests):
    base = shutil.copytree(downloads.sdist(name, version), work.folder / "base")
    boot = work.build(recipe(work, name, files), base / folder)

    def results(*path, **env):
        pytest_ = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
        run = work.start(*pytest_, cwd=base, PYTHONPATH=path_of(*path, base / folder), **env)
        return run, int(re.search(r"(\d+) passed", run.stdout)[1])

    (_, expected), (off, passed_off), (on, passed_on) = (
        results(),
        results(boot, PREFILL_TRACE=0),
        results(boot, **ON),
    )
    assert passed_off == passed_on == expected > 100 and not off.files
    assert_recorded(on, 90)
