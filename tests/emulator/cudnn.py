"""cuDNN's convolutions in NumPy. It ranks its worst algorithms first, to see them passed over."""

import ctypes
import functools
import itertools
import struct
import types

import numpy as np

from tests.emulator import memory
from tests.emulator.exports import Library, exported, insist, ints, put

BAD_PARAM, NOT_SUPPORTED, FMA_MATH, CROSS_CORRELATION = 2000, 3000, 3, 1
DTYPES = {0: np.dtype("f4"), 1: np.dtype("f8")}
# Each pass's arrays in the order of its call, and those of its algorithms that use atomics.
PASSES = {"Forward": ("xwy", ()), "BackwardData": ("wyx", (0,)), "BackwardFilter": ("xyw", (0, 3))}
UNSUPPORTED, TOO_LARGE, PRECOMP_GEMM = 6, 2, 1
RELU, IDENTITY, PROPAGATE_NAN = 1, 5, 1
WORKSPACES = {UNSUPPORTED: 0, TOO_LARGE: 2**40, 0: 0, 3: 512, 1: 6000}
ZERO = ctypes.c_double()


class Cudnn(Library):
    unknown_error = 4000

    def __init__(self, driver):
        super().__init__()
        self._driver, self._objects, self._numbers = driver, {}, itertools.count(1)
        self.declines_to_run = False

        def add(name, parameters, method, *bound):
            prototype = exported(parameters)(lambda: None).prototype
            self.export(f"cudnn{name}", prototype, functools.partial(method, *bound))

        add("Create", "p", self._create, "Handle")
        for kind in "Tensor", "Filter", "Convolution", "Activation":
            add(f"Create{kind}Descriptor", "p", self._create, kind)
            add(f"Destroy{kind}Descriptor", "p", self._destroy, kind)
        for name in PASSES:
            add(f"GetConvolution{name}Algorithm_v7", "pppppipp", self._rank, name)
            add(f"GetConvolution{name}WorkspaceSize", "pppppip", self._measure, name)
            add(f"Convolution{name}", "pppppppipzppp", self._convolve, name)

    def _create(self, kind, address):
        number = next(self._numbers)
        self._objects[number] = types.SimpleNamespace(kind=kind, stream=0, groups=1, math=0)
        put(address, number)

    def _get(self, kind, number):
        found = self._objects.get(number)
        insist(found and found.kind == kind, self.unknown_error, f"expected a live {kind}")
        return found

    def _destroy(self, kind, number):
        self._get(kind, number)
        del self._objects[number]

    @exported("", result="z")
    def cudnnGetVersion(self):
        return 0

    @exported("i", result="p")
    def cudnnGetErrorString(self, status):
        return ctypes.addressof(self.last_complaint)

    @exported("pp")
    def cudnnSetStream(self, handle, stream):
        self._get("Handle", handle).stream = stream

    @exported("piipp")
    def cudnnSetTensorNdDescriptor(self, number, real, rank, shape, strides):
        layout = DTYPES[real], ints(shape, rank), ints(strides, rank)
        insist(min(layout[1] + layout[2]) > 0, BAD_PARAM, "a size or a stride is not positive")
        self._get("Tensor", number).layout = layout

    @exported("piiip")
    def cudnnSetFilterNdDescriptor(self, number, real, order, rank, shape):
        insist(order == 0, self.unknown_error, "only NCHW is emulated")
        shape = ints(shape, rank)
        strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(rank))
        self._get("Filter", number).layout = DTYPES[real], shape, strides

    @exported("pipppii")
    def cudnnSetConvolutionNdDescriptor(self, number, axes, pad, stride, dilation, mode, real):
        found = self._get("Convolution", number)
        found.pad, found.stride, found.dilation = (ints(at, axes) for at in (pad, stride, dilation))
        found.mode, found.dtype, found.math = mode, DTYPES[real], 0

    @exported("pi")
    def cudnnSetConvolutionGroupCount(self, number, groups):
        self._get("Convolution", number).groups = groups

    @exported("pi")
    def cudnnSetConvolutionMathType(self, number, math):
        self._get("Convolution", number).math = math

    @exported("piif")
    def cudnnSetActivationDescriptor(self, number, mode, nans, coefficient):
        insist(nans == PROPAGATE_NAN, self.unknown_error, "a NaN would be lost")
        self._get("Activation", number).mode = mode

    @exported("pppppppipzpppppppp")
    def cudnnConvolutionBiasActivationForward(self, *arguments):
        *start, share, z, z_at, bias, bias_at, activation, y, y_at = arguments
        mode, algorithm = self._get("Activation", activation).mode, start[7]
        is_offered = mode == RELU or (mode, algorithm) == (IDENTITY, PRECOMP_GEMM)
        insist(is_offered, NOT_SUPPORTED, "this activation does not go with this algorithm")
        z, bias, out = (self._get("Tensor", number).layout for number in (z, bias, y))
        fits = z == out and bias[1] == (1, out[1][1], *[1] * len(out[1][2:]))
        insist(fits, self.unknown_error, "the descriptors disagree")
        insist(start[3] not in (z_at, y_at), self.unknown_error, "x is also z or y")
        share = memory.view(share, out[0], (), ()).item()
        added = [(1, bias_at, bias), (share, z_at, z)]
        self._convolve("Forward", *start, ctypes.addressof(ZERO), y, y_at, added=added, mode=mode)
        self._driver.counts["cudnn with an epilogue"] += 1

    def _problem(self, name, first, second, convolution, result):
        roles = zip(PASSES[name][0], (first, second, result), strict=True)
        layouts = {r: self._get("Filter" if r == "w" else "Tensor", n).layout for r, n in roles}
        settings = self._get("Convolution", convolution)
        x, w, y = (layouts[role][1] for role in "xwy")
        insist(len(x) in (4, 5), NOT_SUPPORTED, "two or three spatial axes only")
        sizes = zip(x[2:], w[2:], settings.pad, settings.stride, settings.dilation, strict=True)
        grid = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, p, s, d in sizes)
        fits = y == (x[0], w[0], *grid) and x[1] == w[1] * settings.groups
        one_type = {layout[0] for layout in layouts.values()} == {settings.dtype}
        insist(fits and one_type, self.unknown_error, "the descriptors disagree")
        return layouts, settings

    def _rank(self, name, handle, *arguments):
        *problem, wanted, count, candidates = arguments
        self._problem(name, *problem)
        ranking = list(WORKSPACES.items())[:wanted]
        for place, (algorithm, nbytes) in enumerate(ranking):
            status, repeats = (
                NOT_SUPPORTED * (algorithm == UNSUPPORTED),
                algorithm not in PASSES[name][1],
            )
            record = struct.pack("iifNii3i4x", algorithm, status, -1, nbytes, repeats, 0, 0, 0, 0)
            ctypes.memmove(candidates + place * len(record), record, len(record))
        put(count, len(ranking), ctypes.c_int)

    def _measure(self, name, handle, *arguments):
        *problem, algorithm, nbytes = arguments
        self._problem(name, *problem)
        insist(algorithm != UNSUPPORTED, NOT_SUPPORTED, "this algorithm does not apply")
        put(nbytes, WORKSPACES[algorithm])

    def _convolve(
        self,
        name,
        handle,
        alpha,
        first,
        a,
        second,
        b,
        convolution,
        algorithm,
        *rest,
        added=(),
        mode=IDENTITY,
    ):
        workspace, nbytes, beta, result, c = rest
        insist(not self.declines_to_run, NOT_SUPPORTED, "declined")
        insist(nbytes >= WORKSPACES[algorithm], self.unknown_error, "the workspace is too small")
        layouts, settings = self._problem(name, first, second, convolution, result)
        order, atomic = PASSES[name]
        addresses = dict(zip(order, (a, b, c), strict=True))
        alpha, beta = (memory.view(at, settings.dtype, (), ()).item() for at in (alpha, beta))
        touched = [self._driver.find(addresses[r], memory.extent(*layouts[r])) for r in order]
        touched += [self._driver.find(workspace, nbytes)] if nbytes else []
        touched += [self._driver.find(at, memory.extent(*layout)) for _, at, layout in added]

        def run():
            *operands, out = (memory.view(addresses[role], *layouts[role]) for role in order)
            if settings.math != FMA_MATH:
                operands = map(memory.as_tf32, operands)
            arrays = dict(zip(order, (*operands, np.zeros(out.shape)), strict=True))
            with np.errstate(all="ignore"):
                total = alpha * _compute(order[2], settings, **arrays) + (beta * out if beta else 0)
                if added:
                    total += added_up([(a, memory.view(at, *layout)) for a, at, layout in added])
                out[...] = rectified(total) if mode == RELU else total
            ctypes.memset(workspace, memory.POISON, nbytes)

        self._driver.counts.update(["cudnn", f"algorithm {algorithm}"])
        self._driver.counts["cudnn with atomics"] += algorithm in atomic
        self._driver.enqueue(self._get("Handle", handle).stream, touched, run)


def added_up(addends):
    return sum(share * values for share, values in addends if share)


def rectified(values):
    return np.maximum(values, 0)


def _compute(wanted, settings, x, w, y):
    """Fills in the wanted array, one tap at a time."""
    shapes, groups = {"x": x.shape, "w": w.shape, "y": y.shape}, settings.groups
    inside = (..., *(slice(p, p + n) for p, n in zip(settings.pad, x.shape[2:], strict=True)))
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *((p, p) for p in settings.pad)])
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    w = w.astype(float).reshape(groups, -1, *w.shape[1:])
    flat = y.astype(float).reshape(len(y), groups, w.shape[1], -1)
    for tap in np.ndindex(w.shape[3:]):
        steps = zip(tap, settings.dilation, settings.stride, y.shape[2:], strict=True)
        seen = x[(..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in steps))]
        weights = w[(..., *(tap if settings.mode == CROSS_CORRELATION else (-1 - t for t in tap)))]
        if wanted == "y":
            flat += weights @ seen.reshape(*seen.shape[:3], -1)
        elif wanted == "x":
            seen += (weights.swapaxes(1, 2) @ flat).reshape(seen.shape)
        else:
            weights += (flat @ seen.reshape(*seen.shape[:3], -1).swapaxes(2, 3)).sum(0)
    return {"x": x[inside], "w": w, "y": flat}[wanted].reshape(shapes[wanted])
