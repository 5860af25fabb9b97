import sys
from pathlib import Path

import downloads
from support import path_of


def test_its_own_planner_and_indexer_give_the_same_results_and_the_expected_rows(work):
    source, script = downloads.wheel("vllm", "0.33.0"), Path(__file__).with_name("vllm_indexer.py")
    off = work.start(sys.executable, script, PYTHONPATH=source, VLLM_NO_USAGE_STATS=1)
    on = work.start(
        sys.executable, script, PYTHONPATH=path_of(work.build("vllm", source), source), VLLM_NO_USAGE_STATS=1
    )
    results = [[line for line in run.stdout.splitlines() if line.startswith("result")] for run in (off, on)]
    assert results[0] == results[1] and len(set(results[0])) == 2 and not on.warnings

    # Two requests share the workspace. The third is larger than it, and its queries are split. Each
    # of these is there twice: for fp8, then for fp4.
    assert on.column("indexer.plan", "compressed_key_rows") == [70, 100, 100] * 2
    assert on.column("indexer.plan", "workspace_group_split") == [True, False, False] * 2
    assert on.column("indexer.plan", "workspace_exceeded") == [False, True, True] * 2
    assert on.column("indexer.plan", "query_subchunked") == [False, True, True] * 2
    assert on.column("indexer.gather", "keys_shape") == ["70x128", "100x128", "70x64", "100x64"]
    assert on.column("indexer.topk", "logits_shape") == ["10x40", "7x100", "3x100"] * 2
    assert on.column("indexer.mqa", "layer") == [7] * 6 and on.parents("indexer.topk") == ["indexer"] * 6
