import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.layer.bases.host import HostLayer
from tests.layers.cases import CASES

TESTED_ELSEWHERE = """AnnotatedData BoxGroupOutput BoxOutput Data DecodeBBox DenseImageData
    DetectionEvaluate DetectionOutput DummyData FLOWriter HDF5Data HDF5Output ImageData
    ImageLabelmapData ImageSegData Input MemoryData MultiBoxLoss MultiStageMeanfield PriorBox
    PriorBoxClustered Proposal Python ScaleRoute Silence VideoData WindowData Yolov3
    Yolov3DetectionOutput""".split()


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.kind)


def test_every_type_has_a_case():
    from pycaffe_lite.layer.registry import builtin_class

    built_in = {*filter(builtin_class, caffe.layer_type_list()), "Python"}
    assert built_in == {*(case.kind for case in CASES), *TESTED_ELSEWHERE}


@each(CASES)
def test_values(typed, case):
    layer, arrays = typed.layer(case.kind, **case.settings), case.arrays(typed)
    bottom, _ = typed.set_up(layer, arrays, case.tops)
    expected = case.reference(*(blob.data.astype(float) for blob in (*bottom, *layer.blobs)))
    typed.check_forward(layer, arrays, expected if case.tops > 1 else [expected])


@each([case for case in CASES if case.has_gradient])
def test_gradient(typed, case):
    typed.check_gradient(typed.layer(case.kind, **case.settings), case.arrays(typed), case.tops)


def passes(typed, case, arrays, in_place=False, backwards=1):
    """The tops, the bottoms' diffs and the parameters' diffs. Old diffs must not matter."""
    caffe.set_random_seed(1)
    layer, bottom = typed.layer(case.kind, **case.settings), list(map(typed.blob, arrays))
    top = bottom[:1] if in_place else [caffe.Blob(dtype=typed.dtype) for _ in range(case.tops)]
    layer.setup(bottom, top)
    layer.forward(bottom, top)
    results = [blob.data.copy() for blob in top]
    for _ in range(backwards):
        for blob in bottom:
            blob.diff[...] = np.nan
        for blob in top:
            blob.diff[...] = np.cos(np.arange(blob.count)).reshape(blob.shape)
        layer.backward(top, [True] * len(bottom), bottom)
    return results, [blob.diff for blob in bottom], [blob.diff for blob in layer.blobs]


@each(CASES)
def test_backward_replaces_bottom_diffs_and_adds_to_parameters(typed, case):
    arrays = case.arrays(typed)
    _, bottom_once, once = passes(typed, case, arrays)
    _, bottom_twice, twice = passes(typed, case, arrays, backwards=2)
    for got, expected in zip(
        bottom_twice + twice, bottom_once + [2 * diff for diff in once], strict=True
    ):
        typed.assert_close(got, expected)


@each([case for case in CASES if case.tops == 1 and case.inputs])
def test_in_place_is_the_same_or_refused(typed, case):
    arrays = case.arrays(typed)
    apart = passes(typed, case, arrays)
    runs_on_host = isinstance(typed.layer(case.kind, **case.settings), HostLayer)
    if apart[0][0].shape != arrays[0].shape or runs_on_host:
        with pytest.raises(caffe.CaffeError, match="in place"):
            passes(typed, case, arrays, in_place=True)
        return
    for got, expected in zip(passes(typed, case, arrays, in_place=True), apart, strict=True):
        for pair in zip(got, expected, strict=True):
            typed.assert_close(*pair)
