import tests.environment  # noqa: F401 (first: the library reads variables as it loads)

# isort: split
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import permissions
from pycaffe_lite.layer import registry
from pycaffe_lite.testing.harness import harness_fixture
from tests.systems import CAN_EMULATE, is_installed

if CAN_EMULATE:
    from tests import emulator

    DRIVER = None if emulator.has_real_gpu() else emulator.install()
else:
    DRIVER = None
HAS_REAL_GPU = not DRIVER and caffe.gpu_available()
GPU = "emulated" if DRIVER else "gpu"

# These compile the GPU's kernels, or call NVIDIA's bindings.
collect_ignore = [] if CAN_EMULATE or is_installed("cuda.bindings") else ["gpu"]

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


@pytest.fixture(autouse=True)
def permissions_are_the_defaults(monkeypatch):
    monkeypatch.setattr(permissions, "_python_layers_allowed", None)
    monkeypatch.setattr(permissions, "_file_writes_allowed", True)
