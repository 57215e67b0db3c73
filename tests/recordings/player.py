"""Replays recordings of Caffe 1.0. README.md describes them."""

import functools
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe

RTOL = 1e-4  # allowed error, as a share of the largest expected magnitude
FLOOR = 1e-3  # that magnitude counts as at least this much


class Mismatch(AssertionError):
    pass


class Archive:
    """One .npz file: JSON cases that point into a float pool and a byte pool."""

    def __init__(self, path):
        with np.load(path, allow_pickle=False) as z:
            self.cases = json.loads(z["cases"].tobytes().decode("utf-8"))
            self.floats, self.bytes = z["floats"], z["bytes"]

    def array(self, ref):
        size = int(np.prod(ref["shape"], dtype=np.int64))
        return self.floats[ref["at"] : ref["at"] + size].reshape(ref["shape"]).copy()

    def content(self, entry):
        if "text" in entry:
            return entry["text"].encode("utf-8")
        return self.bytes[entry["at"] : entry["at"] + entry["size"]].tobytes()


def write_file(folder, name, content):
    path = os.path.join(folder, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as f:
        f.write(content)


def error_ratio(got, want, dtype, floor=FLOOR):
    """Worst error over allowed error (1 or less passes), and a description."""
    got = np.asarray(got)
    if got.shape != want.shape:
        return float("inf"), f"shape {got.shape}, expected {want.shape}"
    if got.dtype != dtype:
        return float("inf"), f"dtype {got.dtype}, expected {dtype}"
    if not (np.isfinite(got).all() and np.isfinite(want).all()):
        return float("inf"), "NaN or infinity"
    if want.size == 0:
        return 0.0, ""
    err = np.abs(got.astype(np.float64) - want)
    allowed = RTOL * max(float(np.abs(want).max()), floor)
    at = tuple(int(i) for i in np.unravel_index(int(err.argmax()), err.shape)) if err.ndim else ()
    return (
        float(err.max()) / allowed,
        f"error {err.max():.3g} (allowed {allowed:.3g}) at {list(at)}: "
        f"got {got[at]:.7g}, expected {want[at]:.7g}",
    )


def describe(step):
    keys = ("on", "file", "what", "blob", "layer", "index", "returned", "field")
    return " ".join([step["op"]] + [f"{k}={step[k]}" for k in keys if k in step])


FACTS = {
    "blobs": lambda n: [[k, [int(d) for d in b.shape]] for k, b in n.blobs.items()],
    "layers": lambda n: [[k, layer.type] for k, layer in n.layer_dict.items()],
    "params": lambda n: [[k, [[int(d) for d in b.shape] for b in v]] for k, v in n.params.items()],
    "inputs": lambda n: list(n.inputs),
    "outputs": lambda n: list(n.outputs),
    "wiring": lambda n: [[k, list(n.bottom_names[k]), list(n.top_names[k])] for k in n.layer_dict],
    "loss_weights": lambda n: [[k, round(float(w), 5)] for k, w in n.blob_loss_weights.items()],
}


class Player:
    """Runs the steps of one case; the working directory holds the case's files."""

    def __init__(self, array, dtype):
        self.array, self.dtype = array, dtype
        self.nets, self.views, self.returned = {}, {}, {}
        self.solver = None
        self.errors = []

    def run(self, step):
        getattr(self, "op_" + step["op"])(step)

    def net(self, s):
        name = s.get("on", "net")
        if name in self.nets:
            return self.nets[name]
        return self.solver.net if name == "net" else self.solver.test_nets[int(name[len("test") :])]

    def tensor(self, s):
        if "view" in s:
            return self.views[s["view"]]
        if "returned" in s:
            return self.returned[s["returned"]]
        net = self.net(s)
        blob = net.blobs[s["blob"]] if "blob" in s else net.params[s["layer"]][s["index"]]
        return getattr(blob, s.get("field", "data"))

    def fact(self, s):
        if s["what"] == "iter":
            return int(self.solver.iter)
        if s["what"] == "test_nets":
            return len(self.solver.test_nets)
        if s["what"] == "returned":
            return sorted(self.returned)
        if s["what"] == "snapshots":
            return sorted(f for f in os.listdir(".") if "_iter_" in f)
        return FACTS[s["what"]](self.net(s))

    def op_net(self, s):
        phase = getattr(caffe, s["phase"])
        if s.get("positional"):
            net = caffe.Net(s["file"], s["weights"], phase, dtype=self.dtype)
        else:
            net = caffe.Net(
                s["file"],
                phase,
                dtype=self.dtype,
                **{k: s[k] for k in ("level", "stages", "weights") if k in s},
            )
        self.nets[s.get("on", "net")] = net

    def op_solver(self, s):
        self.solver = getattr(caffe, s.get("maker", "get_solver"))(s["file"], dtype=self.dtype)

    def op_set(self, s):
        target, value = self.tensor(s), self.array(s["array"])
        if target.shape != value.shape:
            raise Mismatch(f"shape {target.shape}, expected {value.shape}")
        target[...] = value

    def op_hold(self, s):
        self.views[s["as"]] = self.tensor(s)

    def op_reshape_blob(self, s):
        self.net(s).blobs[s["blob"]].reshape(*s["shape"])

    def op_call(self, s):
        """Call a method of a net, or of the solver when on == "solver"."""
        owner = self.solver if s.get("on") == "solver" else self.net(s)
        args = list(s.get("args", [])) + [self.array(r) for r in s.get("array_args", [])]
        args += [self.net({"on": n}) for n in s.get("net_args", [])]
        kwargs = dict(s.get("kwargs", {}))
        kwargs.update((k, self.array(r)) for k, r in s.get("array_kwargs", {}).items())
        self.returned = getattr(owner, s["what"])(*args, **kwargs)

    def op_expect(self, s):
        want = self.array(s["array"]) * np.float32(s.get("times", 1))
        ratio, text = error_ratio(
            self.tensor(s), np.asarray(want), self.dtype, s.get("floor", FLOOR)
        )
        self.errors.append((ratio, f"{describe(s)}: {text}"))

    def op_expect_fact(self, s):
        got = self.fact(s)
        if got != s["value"]:
            raise Mismatch("got {}, expected {}".format(got, s["value"]))

    def op_expect_spread(self, s):
        """Random fills: compare the distribution, since generators differ."""
        x = np.asarray(self.tensor(s), np.float64)
        got = [x.mean(), x.std(), np.percentile(x, 1), np.percentile(x, 99)]
        slack = np.array([0.05, 0.05, 0.25, 0.25]) * s["value"][1]
        if not (np.abs(np.subtract(got, s["value"])) <= slack).all():
            raise Mismatch(
                "mean, std, 1st and 99th percentile {}, expected about {}".format(got, s["value"])
            )

    def op_expect_dropout(self, s):
        """Input and top diff are all ones, so output and bottom diff are both the scaled mask."""
        y, dx = np.array(self.tensor(s)), self.net(s).blobs[s["bottom"]].diff
        want = ((y != 0) / (1.0 - s["ratio"])).astype(np.float32)
        for name, got in (("output", y), ("bottom diff", dx)):
            ratio, text = error_ratio(got, want, self.dtype)
            self.errors.append((ratio, f"dropout {name}: {text}"))
        if not abs((y == 0).mean() - s["ratio"]) < 0.03:
            raise Mismatch(
                "dropped a share of {:.3f}, expected {}".format((y == 0).mean(), s["ratio"])
            )
        if np.array_equal(y, self.views.get("last mask")):
            raise Mismatch("two forward passes drew the same mask")
        self.views["last mask"] = y

    def op_reject(self, s):
        with pytest.raises(caffe.CaffeError, match="|".join(map(re.escape, s["mention"]))):
            for inner in s["steps"]:
                self.run(inner)


@functools.cache
def archive_at(path):
    return Archive(path)


def cases(*groups):
    """pytest parameters: an archive and one of its cases."""
    paths = sorted(
        path for group in groups for path in (Path(__file__).parent / group).glob("*.npz")
    )
    return [
        pytest.param(archive_at(path), case, id=f"{path.parent.name}/{path.stem}/{case['name']}")
        for path in paths
        for case in archive_at(path).cases
    ]


def play(archive, case, player):
    for name, entry in case["files"].items():
        write_file(".", name, archive.content(entry))
    for step in case["steps"]:
        player.run(step)
    assert not [text for ratio, text in player.errors if not ratio <= 1]
