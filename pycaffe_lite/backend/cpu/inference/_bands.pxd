from pycaffe_lite.backend.cpu.inference._costs cimport CostModel

cdef list with_bands(list calls, CostModel costs)
