"""Chooses an NHWC convolution's algorithm and micro-kernel, by what each would cost."""

from libc.math cimport INFINITY

from pycaffe_lite.backend.cpu._kernels cimport KIND_DIRECT, Isa, hardware_of

cdef enum:
    # A frozen net keeps its packed weights, so a little speed is not worth many times more.
    MAX_GROWTH = 4
    SMALL_WEIGHTS = 1 << 22  # floats, up to which they may grow more

cdef double MIN_GAIN = 1.1  # under which float32 is kept, since it is more exact
cdef double PINNED = 1e15  # nanoseconds that are taken off what is pinned


cdef inline double cost_of(Work work, const Work* costs) noexcept:
    return (
        work.products * costs.products + work.vectors * costs.vectors
        + work.scalars * costs.scalars + work.loops * costs.loops + work.weights * costs.weights
        + work.streamed * costs.streamed + work.transposed * costs.transposed
        + work.calls * costs.calls
    )


cdef class CostModel:
    """A Machine of machine.py, at compiled speed."""

    def __init__(self, machine):
        cdef Isa isa = machine.isa
        cdef int index
        pinned = machine.options.pinned
        self.machine = machine
        self.isa = isa.table
        self.hardware = hardware_of(machine)
        self.planned = self.hardware
        self.planned.threads = machine.planned_threads
        self.is_exact = machine.options.is_exact
        self.is_reference = not machine.is_tuned
        self.has_nchw_pin = any([name.startswith("nchw ") for name in pinned])
        self.forces_bands = "bands" in pinned
        self.allows_bands = "no bands" not in pinned
        self.reorder_costs = machine.costs["reorder"]._asdict()
        self.nchw_costs = machine.costs["forward pointwise"]._asdict()
        algorithms = isa.algorithms()
        micro_kernels = machine.micro_kernels
        assert max(len(algorithms), len(micro_kernels)) <= MAX_CANDIDATES
        self.algorithm_count = len(algorithms)
        self.micro_kernel_count = len(micro_kernels)
        for index, name in enumerate(algorithms):
            self.algorithms[index].algorithm = self.isa.algorithms[index]
            self.algorithms[index].costs = machine.costs[f"nhwc {name}"]._asdict()
            self.algorithms[index].is_pinned = f"nhwc {name}" in pinned
        for index, each in enumerate(micro_kernels):
            self.micro_kernels[index].micro_kernel = <const MicroKernel*><size_t>each.address
            self.micro_kernels[index].product = each.product
            self.micro_kernels[index].result = each.result
            self.micro_kernels[index].is_pinned = each.name in pinned
        suffixes = ["", *[f" {each.name}" for each in micro_kernels[1:]]]
        self.names = [[name + suffix for suffix in suffixes] for name in algorithms]

    cdef Choice choose(self, WindowPlan* plan, bint is_exact) noexcept:
        """`plan` comes from set_geometry, and leaves as the cheapest algorithm has made it."""
        cdef Choice best = Choice(INFINITY, 0, 0)
        cdef WindowPlan given = plan[0], trial
        cdef const Algorithm* algorithm
        cdef const MicroKernelCosts* micro
        cdef int64_t direct_floats = 0
        cdef double nanoseconds, cached
        cdef Work work
        cdef int a, m, micro_kernels = 1 if is_exact else self.micro_kernel_count
        for a in range(self.algorithm_count):
            algorithm = self.algorithms[a].algorithm
            if (is_exact or self.is_exact) and not algorithm.is_exact:
                continue
            for m in range(micro_kernels):
                micro = &self.micro_kernels[m]
                trial = given
                trial.micro_kernel = micro.micro_kernel
                if not algorithm.adopt(&trial, &self.hardware):
                    break
                if m == 0 and trial.kind == KIND_DIRECT:
                    direct_floats = algorithm.packed_floats(&trial)
                elif m == 0 and not algorithm.is_exact:
                    if algorithm.packed_floats(&trial) > max(
                        MAX_GROWTH * direct_floats, SMALL_WEIGHTS
                    ):
                        break
                work = algorithm.work(&trial, &self.hardware)
                cached = 0
                if micro_kernels > 1 and direct_floats:
                    work = self.isa.converted_work(&trial, work, micro.product, micro.result)
                    cached = min(direct_floats, self.hardware.l2) / 2.0
                nanoseconds = cost_of(work, &self.algorithms[a].costs) * (MIN_GAIN if m else 1)
                nanoseconds -= cached * self.algorithms[a].costs.weights
                nanoseconds -= PINNED * (self.algorithms[a].is_pinned + micro.is_pinned)
                if nanoseconds < best.nanoseconds:
                    best = Choice(nanoseconds, a, m)
                    plan[0] = trial
            if a == 0 and best.nanoseconds < INFINITY:  # depthwise
                break
        return best

    cdef double reorder_cost(self, int64_t floats) noexcept:
        cdef const Work* costs = &self.reorder_costs
        cdef int64_t streamed = max(2 * floats - self.hardware.l2, 0)
        return costs.calls + floats * costs.transposed + streamed * costs.streamed

    cdef double least_nchw_cost(self, double products, int64_t results) noexcept:
        """That any NCHW algorithm has, for this many useful products."""
        cdef const Work* costs = &self.nchw_costs
        if self.has_nchw_pin:
            return -PINNED
        return costs.calls + (products * costs.products + results * costs.vectors) / self.isa.lanes
