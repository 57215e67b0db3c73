"""Importing this clears the user's settings that would change what the tests see."""

import os
from pathlib import Path

PREFIXES = (
    *("GLOG_", "OMP_NUM_THREADS", "PYCAFFE_LITE_"),
    *("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_", "MPIRUN_", "MPI_LOCAL"),
    *("SLURM_", "PALS_", "ALPS_"),
    *("TQDM_", "HDF5_USE_FILE_LOCKING", "HYDRA_", "MPI4PY_RC_"),  # read by what we call
)

for name in [name for name in os.environ if name.startswith(PREFIXES)]:
    del os.environ[name]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["PYCAFFE_LITE_CACHE"] = str(Path(__file__).parents[1] / "build" / "kernel-cache")
