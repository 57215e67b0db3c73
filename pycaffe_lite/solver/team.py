"""The processes that train one net: a team of one, or the ranks of an MPI job."""

from __future__ import annotations

import os
import time
from typing import Any, NoReturn

import numpy as np

from pycaffe_lite import system
from pycaffe_lite.backend.cpu import cores, machine
from pycaffe_lite.blob import Blob
from pycaffe_lite.data import shards
from pycaffe_lite.errors import MissingExtraError, import_extra, require
from pycaffe_lite.graph.runner import Runner
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.solver.launchers import Launch

TO_TRAIN_APART = "If each process is meant to train a net of its own, set PMI_SIZE=1"

LAST_WORDS_SECONDS = 0.5  # an abort ends the launcher, with any message that it has not passed on


class Team:
    rank, size, local_rank = 0, 1, 0

    @property
    def is_leader(self) -> bool:
        """The leader tests, logs and saves."""
        return self.rank == 0

    def start_alike(self, graph: Runner, state: Any) -> Any:
        """Give all members the leader's weights, and return the leader's `state`."""
        return state

    def forward_backward(self, graph: Runner, is_last: bool) -> None:
        """After an iteration's last backward pass, every member holds the mean gradient."""
        graph.forward_backward()

    def mean(self, *values: float) -> list[float]:
        return list(values)


class MpiTeam(Team):
    def __init__(self, launch: Launch) -> None:
        started = f"this process was started as a rank of a job ({launch.sign})"
        try:
            self._mpi = mpi = import_extra("mpi4py.MPI", "mpi")
        except (MissingExtraError, RuntimeError) as error:  # the second, if it finds no MPI
            raise MissingExtraError(f"{started}, but {error}. {TO_TRAIN_APART}") from error
        self.world = mpi.COMM_WORLD
        self.rank, self.size = self.world.Get_rank(), self.world.Get_size()
        require(
            self.size > 1 or not launch.has_others,
            f"{started}, but MPI sees no other: mpi4py uses another MPI than the launcher, or "
            f"srun needs --mpi=pmix or --mpi=pmi2. {TO_TRAIN_APART}",
        )
        shards.set_solver_count(self.size)
        shards.set_solver_rank(self.rank)
        neighbours = self.world.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank = neighbours.Get_rank()
        ours = system.allowed_cores()
        rivals = sum(bool(ours & theirs) for theirs in neighbours.allgather(ours))
        if "OMP_NUM_THREADS" not in os.environ:
            machine.set_num_threads(max(cores.usable_cores() // rivals, 1))

    def abort(self) -> NoReturn:
        time.sleep(LAST_WORDS_SECONDS)
        self.world.Abort(1)
        raise SystemExit(1)  # MPI does not promise that an abort never returns

    def start_alike(self, graph: Runner, state: Any) -> Any:
        for each in graph.learnables:
            self.world.Bcast(each.blob.data)
        return self.world.bcast(state)

    def forward_backward(self, graph: Runner, is_last: bool) -> None:
        if not is_last:
            graph.forward_backward()
            return
        graph.forward()
        learned = {each.blob for each in graph.learnables if each.spec.lr_mult}
        requests: list[Any] = []
        diffs: list[Array] = []

        def share(position: int) -> None:
            """A shared blob's owner comes first in the net, and so completes its gradient."""
            blobs: list[Blob] = graph.nodes[position].layer.blobs
            for blob in filter(learned.__contains__, blobs):
                diffs.append(blob.diff)
                requests.append(self.world.Iallreduce(self._mpi.IN_PLACE, diffs[-1]))
            self._mpi.Request.Testall(requests)  # MPI moves data only while it is being called

        graph.backward(None, 0, share)
        self._mpi.Request.Waitall(requests)
        for diff in diffs:
            diff /= self.size

    def mean(self, *values: float) -> list[float]:
        totals = np.array(values, np.float64)
        self.world.Allreduce(self._mpi.IN_PLACE, totals)
        return [float(total) / self.size for total in totals]
