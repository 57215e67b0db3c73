import tests.environment  # noqa: F401 (first: the library reads variables as it loads)

# isort: split
import pytest

from pycaffe_lite.layer import registry
from pycaffe_lite.testing.harness import harness_fixture
from tests import emulator

DRIVER = None if emulator.has_real_gpu() else emulator.install()
GPU = "emulated" if DRIVER else "gpu"

typed = harness_fixture(["cpu", GPU])
on_cpu = harness_fixture(["cpu"])
on_gpu = harness_fixture([GPU])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    fault = DRIVER and DRIVER.recover()
    assert not fault


@pytest.fixture(autouse=True)
def registry_is_left_as_found(monkeypatch):
    monkeypatch.setattr(registry, "_types", dict(registry._types))


@pytest.fixture
def driver():
    if not DRIVER:
        pytest.skip("this looks inside the emulator")
    DRIVER.counts.clear()
    return DRIVER
