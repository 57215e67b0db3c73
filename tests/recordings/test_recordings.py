import pytest

from tests.recordings.player import Player, cases, play


@pytest.mark.parametrize(
    ("archive", "case"), cases("layers", "nets", "data", "solvers", "rejects", "forks")
)
def test_recording(typed, archive, case):
    if case.get("cpu_only") and typed.device != "cpu":
        pytest.skip("it writes through a held view, which only the CPU promises to see")
    play(archive, case, Player(archive.array, typed.dtype))
