import pytest
from environments import installation
from exit_probes import assert_exits_as_if_untraced


# The oldest that the wheel supports ends daemon threads by unwinding them. The newest parks them.
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.15"])
def test_it_exits_normally_with_daemon_threads_inside_every_sort_of_probe(work, version):
    assert_exits_as_if_untraced(work, installation(f"python-{version}", [f"python={version}"]) / "python")
