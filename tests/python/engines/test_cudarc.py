"""The runtime must leave cudarc's version and linking mode to the engine."""

import downloads
import pytest
from support import ROOT, command

OWN_STREAM = "stream"
RAW_STREAM = "unsafe { trace_runtime::Stream::from_raw(stream.cu_stream() as usize) }"


@pytest.mark.parametrize(
    "version, features, stream",
    [
        ("0.19", '"dynamic-linking", "cuda-12080"', OWN_STREAM),
        ("0.17", '"dynamic-loading", "cuda-12040"', RAW_STREAM),
    ],
    ids=["linked as candle links it", "another version"],
)
def test_the_runtime_builds_beside(work, version, features, stream):
    manifest = f"""
        package = {{ name = "engine", version = "1.0.0", edition = "2024" }}
        [dependencies]
        trace-runtime = {{ path = "{ROOT / "trace-runtime"}" }}
        [dependencies.cudarc]
        version = "{version}"
        default-features = false
        features = ["std", "driver", {features}]
    """
    library = f"""
        #[trace_runtime::trace_execution(stream = {stream})]
        pub fn launch(stream: &std::sync::Arc<cudarc::driver::CudaStream>) {{}}
    """
    work.write("Cargo.toml", manifest), work.write("src/lib.rs", library)
    done = command(
        "cargo", "check", cwd=work.folder, env={"CARGO_TARGET_DIR": downloads.CACHE / "crates-target"}
    )
    assert "Finished" in done.stderr
