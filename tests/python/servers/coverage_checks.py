"""What a live server's trace must show of each layer."""

from collections import Counter

MAX_UNCOVERED_PERCENT = 10
MAX_SPANS_A_LAYER = 10


def assert_covered(report, rows, layers):
    """`layers` has the phases that each layer must have in every chunk."""
    assert report["uncovered_percent"] <= MAX_UNCOVERED_PERCENT
    assert (report["problems"], report["unfit_probes"]) == ([], [])
    print(f"{report['uncovered_percent']:.1f}% of the chunks' time is uncovered")

    totals = {(row["rank"], row["step"]): row for row in rows if row["phase"] == "chunk.total"}
    spans = Counter((row["rank"], row["step"], row["layer"], row["phase"]) for row in rows if "layer" in row)
    assert totals and {layer for _, _, layer, _ in spans} == set(range(len(layers)))
    for rank, step in totals:
        for layer, phases in enumerate(layers):
            assert all(spans[rank, step, layer, phase] for phase in phases), (step, layer)
    assert spans.total() <= MAX_SPANS_A_LAYER * len(layers) * len(totals)

    samples = [row for row in rows if row["phase"] == "sample"]
    assert sorted((row["rank"], row["step"]) for row in samples) == sorted(totals)
    for sample in samples:
        total = totals[sample["rank"], sample["step"]]
        assert (
            "parent" not in sample
            and sample["host_start_ns"] > total["host_start_ns"] + total["wall_ms"] * 1e6
        )
