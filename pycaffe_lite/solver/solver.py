"""The training loop."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np
from google.protobuf.message import Message
from numpy.typing import DTypeLike

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import checked_dtype
from pycaffe_lite.errors import (
    CaffeError,
    DivergenceError,
    InvalidInputError,
    InvalidTypeError,
    located,
    require,
    require_known,
)
from pycaffe_lite.files import FilePath
from pycaffe_lite.files.backups import Backups
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import BuiltinLayer, protect_inputs
from pycaffe_lite.logs import logger
from pycaffe_lite.net import Net
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import SolverParameter
from pycaffe_lite.proto.reading import read_solver
from pycaffe_lite.solver import (
    detection,
    nets,
    objective,
    progress,
    rehearsal,
    report,
    rules,
    schedule,
    snapshots,
)
from pycaffe_lite.solver.team import Team
from pycaffe_lite.solver.update import Updater

LOSS_INTERVAL_ON_GPU = 20  # reading the loss makes the host wait for the device
LAST_ITERATION = 2**31 - 1  # that a state can hold


class Solver:
    """`source` is a solver prototxt's path or a SolverParameter. The device is the current mode.

    `net` is the training net, `test_nets` share its weights, `param` has the settings, and `iter`
    counts the iterations so far.
    """

    type: ClassVar[str] = ""
    """The update rule; if empty, the one that the file names."""

    def __init__(
        self, source: FilePath | SolverParameter, *, dtype: DTypeLike = np.float32
    ) -> None:
        param = read_solver(source)
        self._start(
            param, "" if isinstance(source, Message) else os.fsdecode(source), dtype, Team()
        )

    def _start(self, param: SolverParameter, file: str, dtype: DTypeLike, team: Team) -> None:
        self.param, self._file, self._team = param, file, team
        self._kind = self.type or param.type
        self._callbacks: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self.iter = self._steps = 0
        self._plateau = schedule.Plateau()
        self._rate, self._has_stopped = param.base_lr, False
        self._requests: set[str] = set()  # by signals: "stop", "snapshot", "terminate"
        self._saved_at: int | None = None
        self._backups = Backups()
        self._has_begun = self._has_checked_objective = False
        self._last_display = 0, time.perf_counter()
        with located(self._file):
            self._check_settings()
            if param.random_seed >= 0:
                rng.set_random_seed(param.random_seed)
            self.net = nets.build_train_net(param, checked_dtype(dtype))
            self.test_nets = nets.build_test_nets(param, self.net.dtype) if team.is_leader else []
        self._share_with_test_nets()
        protect_inputs([layer for net in (self.net, *self.test_nets) for layer in net.layers])
        self._load_weights([path.strip() for paths in param.weights for path in paths.split(",")])
        self._last_updater: Updater | None = None
        self._losses: deque[float] = deque(maxlen=param.average_loss)
        if team.size > 1:
            self._load_resume_state(team.start_alike(self.net._graph, self._resume_state()))

    @property
    def _updater(self) -> Updater:
        """A new one if loaded weights have changed which blobs the layers have."""
        learnables = self.net._graph.learnables
        if not self._last_updater or self._last_updater.learnables is not learnables:
            self._last_updater = Updater(rules.RULES[self._kind], learnables, self.net.dtype)
        return self._last_updater

    def _check_settings(self) -> None:
        param, kind = self.param, self._kind
        require_known("eval_type", param.eval_type, ["classification", "detection"])
        require_known("ap_version", param.ap_version, detection.AP_VERSIONS)
        require_known("solver type", kind, rules.RULES)
        rules.check_settings(kind, param)
        require(
            min(param.iter_size, param.average_loss) >= 1,
            "iter_size and average_loss must be positive",
        )
        if param.lr_policy:  # a script may want only the nets
            schedule.check_policy(param)
        if param.snapshot and self._team.is_leader:
            rehearsal.require_folder(self._prefix)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise InvalidTypeError(
            f"a caffe.{type(self).__name__} cannot be copied or pickled: call snapshot(), then "
            "make another with caffe.get_solver() and call its restore()"
        )

    @property
    def lr(self) -> float:
        """The learning rate that the next iteration will use."""
        with located(self._file):
            schedule.check_policy(self.param)
        steps = schedule.steps_passed(self.param, self.iter, self._steps)
        return schedule.rate(self.param, self.iter, steps)

    @property
    def _prefix(self) -> str:
        return snapshots.prefix_of(self.param, self._file)

    def _load_weights(self, paths: list[str]) -> None:
        """A test net also gets those of the layers that only it has."""
        trained = set(self.net.params)
        for path in paths:
            logger.info("Finetuning from %s", path)
            self.net.copy_from(path)
            for net in self.test_nets:
                if net.params.keys() - trained and net.params.keys() & trained:
                    net.copy_from(path)
            self._share_with_test_nets()

    def _share_with_test_nets(self) -> None:
        """Again after each load, since weights can change what a layer is."""
        for net in self.test_nets:
            net.share_with(self.net)

    def add_callback(
        self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]
    ) -> None:
        """Call the first before each iteration's passes, the second before its update."""
        self._callbacks.append((on_start, on_gradients_ready))

    def share_weights(self, net: Net) -> None:
        """Make `net` use the training net's weights, uncopied."""
        net.share_with(self.net)

    def step(self, iters: int) -> None:
        """Run this many iterations, with the tests and snapshots that fall due."""
        self._prepare_snapshots(self.iter + iters, saves_at_end=False)
        self._losses.clear()
        for _ in self._iterate(self.iter + iters):
            pass

    def solve(self, resume_file: FilePath | None = None) -> None:
        """Train up to max_iter. A loss that is not finite raises an error."""
        param = self.param
        if resume_file is not None:
            self.restore(resume_file)
        self._prepare_snapshots(param.max_iter, param.snapshot_after_train)
        self._saved_at = None
        if param.max_iter <= 0 and param.eval_type != "detection":  # which is scored that way
            self._warn("Nothing will be learned: max_iter is not positive. Set it in the solver")
        logger.info("Solving %s", self.net._graph.name)
        logger.info("Learning Rate Policy: %s", param.lr_policy)
        with progress.bar(self.iter, param.max_iter) as advance:
            for _ in self._iterate(param.max_iter, stop_on_divergence=True):
                advance(self._smoothed_loss, self._rate)
        if param.snapshot_after_train and not self._is_due(param.snapshot):
            self.snapshot()
        if not self._has_stopped:
            self._report_last_iteration()
        if self._is_asked("terminate") and self._saved_at != self.iter:
            self.snapshot()
        logger.info("Optimization stopped early." if self._has_stopped else "Optimization Done.")

    def _report_last_iteration(self) -> None:
        if self._is_due(self.param.display):
            self.net._graph.forward()
            self._losses.append(self.net._graph.loss())
            logger.info("Iteration %d, loss = %g", self.iter, self._smoothed_loss)
        if self._is_due(self.param.test_interval):
            self._test_all()

    def _is_asked(self, request: str) -> bool:
        """Of any member of the team. All must call this together."""
        return bool(self._team.mean(request in self._requests)[0])

    def _warn(self, text: str) -> None:
        if self._team.is_leader:
            logger.warning("%s", f"{self._file}: {text}" if self._file else text)

    def _prepare_snapshots(self, stop: int, saves_at_end: bool) -> None:
        """Fail now if a snapshot of the run up to iteration `stop` would."""
        if not self._team.is_leader:
            return
        is_first_run = not self._has_begun
        if is_first_run or saves_at_end:
            rehearsal.clear_partial_files(self._prefix)
        interval, periodic = self.param.snapshot, range(0)
        if interval > 0:
            following = self.iter - self.iter % interval + interval
            periodic = range(following, math.ceil(min(stop, LAST_ITERATION)) + 1, interval)
        if saves_at_end or periodic:
            self._rehearse(periodic, max(stop, self.iter) if saves_at_end else periodic[-1])
        elif is_first_run and interval > 0:
            try:  # a script that calls step(1) in a loop may get that far, or may not
                self._rehearse(periodic, periodic.start)
            except CaffeError as error:
                logger.warning("Training will fail at iteration %d: %s", periodic.start, error)
        self._has_begun = True

    def _rehearse(self, periodic: range, last: int) -> None:
        self._require_finite_weights()
        graph, history = self.net._graph, self._updater.history
        with located(self._file):
            rehearsal.rehearse(self.param, self._prefix, graph, history, periodic, last)

    def _check_objective(self) -> None:
        self._has_checked_objective = True
        if cause := objective.why_nothing_is_learned(self.net._graph, self.param):
            self._warn(f"Nothing will be learned: {cause}")

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    @property
    def _smoothed_loss(self) -> float:
        return sum(self._losses) / max(len(self._losses), 1)

    def _iterate(self, stop: int, stop_on_divergence: bool = False) -> Iterator[None]:
        param = self.param
        while self.iter < stop and not self._has_stopped:
            self.net.clear_param_diffs()
            if self._is_due(param.test_interval) and (self.iter or param.test_initialization):
                self._test_all()
            for on_start, _ in self._callbacks:
                on_start()
            reads_loss = self._reads_loss(stop)
            loss = self._forward_backward(reads_loss)
            asked = (request in self._requests for request in ("stop", "snapshot"))
            loss, stops, saves = self._team.mean(loss, *asked)
            if reads_loss:
                self._losses.append(loss)
                if stop_on_divergence and not math.isfinite(loss):
                    raise self._divergence(f"the loss is {loss}".replace("nan", "NaN"))
            if self._is_due(param.display):
                self._display()
            for _, on_gradients_ready in self._callbacks:
                on_gradients_ready()
            if not self._has_checked_objective:
                self._check_objective()
            self.apply_update()
            self._has_stopped = bool(stops)
            if self._is_due(param.snapshot) or saves:
                self._requests.discard("snapshot")
                self.snapshot()
                self._has_stopped = self._is_asked("stop")  # there may be no time for another
            yield

    def _reads_loss(self, stop: int) -> bool:
        is_needed = self.param.lr_policy == "plateau" or self._is_due(LOSS_INTERVAL_ON_GPU)
        if active.backend.device is None or is_needed:
            return True
        display = self.param.display
        return display > 0 and min(-self.iter % display, stop - self.iter) < self.param.average_loss

    def _forward_backward(self, reads_loss: bool) -> float:
        param, graph, loss = self.param, self.net._graph, 0.0
        if param.debug_info:
            graph.logs_layers = self._is_due(param.display)
        for remaining in reversed(range(param.iter_size)):
            self._team.forward_backward(graph, is_last=not remaining)
            loss += graph.loss() / param.iter_size if reads_loss else 0
        return loss

    def _divergence(self, what: str) -> DivergenceError:
        error = DivergenceError(
            f"training has diverged at iteration {self.iter}: {what}; no snapshot was written. "
            "Try a lower base_lr, or clip_gradients"
        )
        located(self._file).mark(error)
        return error

    def _display(self) -> None:
        (then, started), now = self._last_display, time.perf_counter()
        self._last_display = self.iter, now
        pace = max(self.iter - then, 0) / (now - started), now - started, self.param.display
        logger.info(
            "Iteration %d (%g iter/s, %gs/%d iters), loss = %g",
            self.iter,
            *pace,
            self._smoothed_loss,
        )
        report.log_outputs("Train", self.net, report.outputs_of(self.net))

    def apply_update(self) -> None:
        """Change the weights by the gradients in their diffs, and count one iteration."""
        param = self.param
        with located(self._file):
            schedule.check_policy(param)
            self._steps = schedule.steps_passed(param, self.iter, self._steps)
            if param.lr_policy == "plateau" and self._losses:
                progress = self.iter, self._steps, self._smoothed_loss
                self._plateau, self._steps = self._plateau.after(param, *progress)
            self._rate = schedule.rate(param, self.iter, self._steps)
            if self._is_due(param.display):
                logger.info("Iteration %d, lr = %g", self.iter, self._rate)
            self._updater.apply(
                param, self._rate * rules.rate_correction(self._kind, param, self.iter)
            )
        self.iter += 1

    def _test_all(self) -> None:
        for number, net in enumerate(self.test_nets):
            logger.info("Iteration %d, Testing net (#%d)", self.iter, number)
            net.share_with(self.net)
            with rng.aside(self.iter):  # so that cutting a test short changes no training
                result = self._score(net, self.param.test_iter[number])
            if result is None:
                logger.info("Test interrupted.")
                return
            if self.param.test_compute_loss:
                logger.info("Test loss: %g", result[0])
            report.log_outputs("Test", net, result[1])

    def _score(self, net: Net, batches: int) -> tuple[float, dict[str, Array]] | None:
        def go_on(batch: int) -> bool:
            return "stop" not in self._requests

        param = self.param
        if param.eval_type == "detection":
            return detection.score(
                net, batches, param.ap_version, param.show_per_class_result, go_on
            )
        return report.score(net, batches, go_on)

    def snapshot(self) -> None:
        """Write the weights and then the solver's state. Each file appears whole, or not at all.

        Different files of these names, unless this solver wrote them, are kept as `NAME.1`.
        """
        if not self._team.is_leader:
            return
        self._require_finite_weights()
        as_hdf5 = self.param.snapshot_format == SolverParameter.HDF5
        weights_file, state_file = snapshots.file_names(self._prefix, self.iter, as_hdf5)
        form = "HDF5" if as_hdf5 else "binary proto"
        save_weights = self.net.save_hdf5 if as_hdf5 else self.net.save
        state = snapshots.State(self.iter, self._steps, weights_file, self._resume_state())
        history = [blob.const_data for blob in self._updater.history]
        with self._backups.around(weights_file, state_file):
            logger.info("Snapshotting to %s file %s", form, weights_file)
            save_weights(weights_file, self.param.snapshot_diff)
            logger.info("Snapshotting solver state to %s file %s", form, state_file)
            snapshots.write(state_file, state, history, as_hdf5)
        self._saved_at = self.iter

    def _require_finite_weights(self) -> None:
        for each in self.net._graph.learnables:
            if not np.isfinite(each.blob.const_data).all():
                raise self._divergence(f"layer {each.owner!r} has NaN or infinite weights")

    def restore(self, state_file: FilePath) -> None:
        """Continue from a .solverstate of ours or Caffe's. If it does not fit, nothing changes."""
        state, stored = snapshots.read(
            state_file, sum(blob.count for blob in self._updater.history)
        )
        before = self._resume_state()

        def require_fitting_history() -> None:
            shapes = self._updater.history_shapes()
            with located(os.fsdecode(state_file)):
                require(
                    len(stored) == len(shapes) and all(map(StoredBlob.fits, stored, shapes)),
                    f"its {len(stored)} history blobs do not fit the {len(shapes)} "
                    "of this net and solver type",
                )

        with located(os.fsdecode(state_file)):
            values = [blob.values() for blob in stored]
            try:
                self._load_resume_state(state.resume)
                snapshots.load_weights(self.net, state.weights_file, require_fitting_history)
            except BaseException:
                self._load_resume_state(before)
                raise
        history = self._updater.history
        for blob, array, shape in zip(history, values, self._updater.history_shapes(), strict=True):
            blob.reshape(shape)
            blob._load(array)
        self._share_with_test_nets()
        self.iter, self._steps = state.iteration, state.steps
        self._last_display = self.iter, time.perf_counter()
        logger.info("Restored iteration %d from %s", self.iter, os.fsdecode(state_file))

    def _stateful_layers(self) -> dict[str, BuiltinLayer]:
        return {
            f"{number}/{layer.type}/{node.name}": layer
            for number, net in enumerate([self.net, *self.test_nets])
            for node in net._graph.nodes
            if isinstance(layer := node.layer, BuiltinLayer) and layer.save_state() is not None
        }

    def _resume_state(self) -> dict[str, Any]:
        layers = {name: layer.save_state() for name, layer in self._stateful_layers().items()}
        state = {"random": rng.snapshot(), "losses": list(self._losses), "layers": layers}
        return state | {"plateau": self._plateau}

    def _load_resume_state(self, state: dict[str, Any]) -> None:
        try:
            lowest_loss, last_event = state.get("plateau", schedule.Plateau())
            self._plateau = schedule.Plateau(float(lowest_loss), int(last_event))
            if "random" not in state:  # Caffe wrote it
                return
            seed, drawn = map(int, state["random"])
            rng.restore((seed + self._team.rank, drawn))
            self._losses = deque(map(float, state["losses"]), self.param.average_loss)
            for name, layer in self._stateful_layers().items():
                if name in state["layers"]:
                    layer.load_state(state["layers"][name])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise InvalidInputError("its resume_state is damaged") from None


class SGDSolver(Solver):
    """Gradient descent with momentum, whatever type the file names."""

    type = "SGD"


class NesterovSolver(Solver):
    """Nesterov's accelerated gradient, whatever type the file names."""

    type = "Nesterov"


class AdaGradSolver(Solver):
    """The AdaGrad rule, whatever type the file names."""

    type = "AdaGrad"


class RMSPropSolver(Solver):
    """The RMSProp rule, whatever type the file names."""

    type = "RMSProp"


class AdaDeltaSolver(Solver):
    """The AdaDelta rule, whatever type the file names."""

    type = "AdaDelta"


class AdamSolver(Solver):
    """The Adam rule, whatever type the file names."""

    type = "Adam"


_BY_TYPE = {cls.type: cls for cls in Solver.__subclasses__()}


def get_solver(source: FilePath | SolverParameter, *, dtype: DTypeLike = np.float32) -> Solver:
    """The solver of the type that the file names."""
    return _BY_TYPE.get(read_solver(source).type, Solver)(source, dtype=dtype)
