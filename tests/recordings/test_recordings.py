import numpy as np
import pytest

from tests.recordings.player import Player, cases, play


@pytest.mark.parametrize(("archive", "case"), cases("layers", "nets", "data", "solvers", "rejects"))
def test_recording(typed, archive, case):
    if case.get("cpu_only") and typed.device != "cpu":
        pytest.skip("it writes through a held view, which only the CPU promises to see")
    play(archive, case, Player(archive.array, typed.dtype))


@pytest.mark.parametrize(("archive", "case"), cases("forks"))
def test_recording_of_a_fork(archive, case):
    """As recorded. The cases of tests/layers cover float64 and the GPU."""
    play(archive, case, Player(archive.array, np.float32))
