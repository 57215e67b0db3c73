"""A segment's plan for one size, from the caller's arrays to new ones.

A pass evicts the interpreter from the caches. So the Python around it takes as long as a tenth of
a small net's pass on many cores, and that is why this is compiled.
"""

import numpy as np

from pycaffe_lite.backend.cpu import blas_threads
from pycaffe_lite.backend.cpu._plan import as_input, new_output

cdef type ndarray = np.ndarray


cdef class SizedPlan:
    cdef readonly object plan
    cdef object call, dtype
    cdef list input_shapes, output_shapes, finishers

    def __init__(self, plan, dtype, input_shapes, output_shapes, finishers):
        """A finisher, unless it is None, turns what the plan wrote into that output."""
        self.plan = plan
        self.call = blas_threads.single_threaded(plan) if plan.uses_blas else plan
        self.dtype = dtype
        self.input_shapes = input_shapes
        self.output_shapes = output_shapes
        self.finishers = finishers

    cpdef list run(self, inputs, targets):
        cdef Py_ssize_t index, count = len(self.output_shapes)
        cdef list arrays = [as_input(array, self.dtype) for array in inputs]
        cdef list outputs = []
        for index in range(count):
            shape = self.output_shapes[index]
            target = targets[index]
            outputs.append(new_output(shape, self.dtype) if target is None else target(shape))
        self.call(*(arrays + outputs))
        for index in range(count):
            if self.finishers[index] is not None:
                outputs[index] = self.finishers[index](outputs[index])
        return outputs


cdef class Replay:
    """The pass of a net that is one segment, for inputs like those that it has just checked."""

    cdef SizedPlan sized
    cdef list input_names, targets
    cdef dict output_positions

    def __init__(self, SizedPlan sized, list input_names, dict output_positions):
        self.sized = sized
        self.input_names = input_names
        self.output_positions = output_positions
        self.targets = [None] * len(sized.output_shapes)

    def __call__(self, dict given):
        cdef Py_ssize_t index
        cdef list inputs = []
        if len(given) != len(self.input_names):
            return None
        for index in range(len(self.input_names)):
            array = given.get(self.input_names[index])
            if type(array) is not ndarray or array.dtype is not self.sized.dtype:
                return None
            if array.shape != self.sized.input_shapes[index]:
                return None
            inputs.append(array)
        cdef list outputs = self.sized.run(inputs, self.targets)
        return {name: outputs[position] for name, position in self.output_positions.items()}
