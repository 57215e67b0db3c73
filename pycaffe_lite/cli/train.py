"""`train`: on one process, or on all the ranks that an MPI launcher has started."""

from __future__ import annotations

import logging
import os
import shutil
import signal
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from pycaffe_lite import system
from pycaffe_lite.backend import mode
from pycaffe_lite.cli import flags, glog
from pycaffe_lite.errors import CaffeError, DeviceError, MissingExtraError, import_extra, require
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import SolverParameter
from pycaffe_lite.proto.fields import assign
from pycaffe_lite.proto.reading import read_solver
from pycaffe_lite.solver import launchers, progress
from pycaffe_lite.solver.solver import Solver
from pycaffe_lite.solver.team import MpiTeam, Team

TERMINATED = 128 + signal.SIGTERM  # as shells report a process that this signal ended


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--solver", required=True, metavar="FILE", help="the solver's prototxt")
    parser.add_argument("--snapshot", metavar="FILE", help="a .solverstate to resume from")
    parser.add_argument(
        "--weights",
        type=flags.comma_separated,
        default=[],
        metavar="FILES",
        help="weights to start from",
    )
    effects = "stop", "snapshot", "none"
    parser.add_argument("--sigint_effect", choices=effects, default="stop")
    parser.add_argument("--sighup_effect", choices=effects, default="snapshot")
    flags.add_state(parser)
    flags.add_compute(parser)
    glog.declare(parser)


def train(options: Namespace) -> int:
    """Train a net.

    Under mpiexec or srun, or with several -gpu numbers, each rank takes a share of the data.
    SIGTERM saves a snapshot, and ends the run with the status 143.
    """
    require(not (options.snapshot and options.weights), "give -snapshot or -weights, not both")
    launch = launchers.detect()
    if launch is None:
        if (ranks := len(flags.gpus_to_use(options.gpu))) > 1:
            _start_ranks(ranks, options)
        return _train(options, Team())
    team = MpiTeam(launch)
    try:
        return _train(options, team)
    except BaseException as error:  # the other ranks would wait for this one for ever
        text = str(error) if isinstance(error, CaffeError) else traceback.format_exc()
        print(f"pycaffe-lite: error on rank {team.rank}: {text}", file=sys.stderr, flush=True)
        team.abort()


def _start_ranks(count: int, options: Namespace) -> None:
    mode.gpu_backend(max(flags.gpu_numbers(options.gpu)))
    import_extra("mpi4py", "mpi")
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    mpiexec = shutil.which("mpiexec", path=folders)
    if mpiexec is None:
        raise MissingExtraError(
            "several GPUs need mpiexec: install an MPI, such as `pip install mpich`"
        )
    system.become([mpiexec, "-n", str(count), sys.executable, "-m", "pycaffe_lite", *options.words])


def _choose_device(options: Namespace, param: SolverParameter, team: Team) -> None:
    if numbers := flags.gpus_to_use(options.gpu):
        flags.use_gpu(numbers[team.local_rank % len(numbers)])
        return
    if options.gpu:
        _keep_the_batch(param, len(flags.comma_separated(options.gpu)) // team.size)
    elif param.solver_mode == param.GPU:
        try:
            present = flags.gpu_numbers("all")
            mode.gpu_backend()
        except DeviceError as error:
            logger.log(
                logging.WARNING if team.is_leader else 0, "Training on the CPU, because %s", error
            )
        else:
            flags.use_gpu(
                present[team.local_rank % len(present)] if team.size > 1 else param.device_id
            )
            return
    logger.info("Use CPU.")


def _keep_the_batch(param: SolverParameter, gpus: int) -> None:
    """Each GPU would have taken a batch, and the recipe's learning rate is meant for them all."""
    if gpus > 1:
        param.iter_size *= gpus
        logger.info("iter_size is now %d, to take the batches of %d GPUs.", param.iter_size, gpus)


@contextmanager
def _signals_as_requests(options: Namespace, requests: set[str]) -> Iterator[None]:
    """A signal interrupts nothing: the solver acts on it when it next can."""
    effects: dict[int, list[str]] = {
        signal.SIGINT: [options.sigint_effect],
        system.hangup_signal(): [options.sighup_effect],
        signal.SIGTERM: ["terminate", "stop"],
    }
    trainer = os.getpid()

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGTERM and os.getpid() != trainer:  # a Python layer's forked worker
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        requests.update(effects[number])

    before = {number: signal.signal(number, handle) for number in effects}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _train(options: Namespace, team: Team) -> int:
    if team.is_leader:
        glog.start(options)
    param = read_solver(options.solver)
    if options.level is not None:
        assign(param.train_state, "level", options.level)
    param.train_state.stage.extend(options.stage)
    if options.weights or options.snapshot:
        param.weights[:] = options.weights
    _choose_device(options, param, team)
    solver = Solver.__new__(Solver)
    solver._start(param, options.solver, options.dtype, team)
    if options.snapshot:
        solver.restore(options.snapshot)
    if team.is_leader and os.isatty(2):
        progress.show()
    with _signals_as_requests(options, solver._requests):
        solver.solve()
        # This also waits for the leader: a rank that left early would end it as it saves.
        is_terminated = solver._is_asked("terminate")
    return TERMINATED if is_terminated else 0
