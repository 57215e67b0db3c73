"""Joins calls into bands, where the images between them would not fit in L2.

simd/nhwc/bands.h runs them. The results are the same, bit for bit.
"""

from libc.stdint cimport int64_t

from pycaffe_lite.backend.cpu._kernels cimport (
    INPUT, MAX_STAGES, OUTPUT, WINDOW_OPERANDS, BandsPlan, Hardware, WindowPlan, volume,
)
from pycaffe_lite.backend.cpu._plan cimport ARENA, Buffer, Call, Operand, new_call

cdef double SMALLEST_IMAGE = 0.5  # of L2, for each thread: a smaller one stays in it anyway


cdef inline const WindowPlan* plan_of(Call call) noexcept:
    return <const WindowPlan*>call.plan


cdef inline int64_t output_floats(const WindowPlan* plan) noexcept:
    return plan.images * volume(plan.output) * plan.groups * plan.filters


cdef bint may_vanish(Call maker, Call reader, CostModel costs) except -1:
    """Whether the reader's image is made by the maker, and for it alone."""
    if maker.kernel != costs.isa.nhwc_windows or reader.kernel != costs.isa.nhwc_windows:
        return False
    cdef const WindowPlan* made = plan_of(maker)
    cdef const WindowPlan* read = plan_of(reader)
    cdef Buffer image = reader.buffers[INPUT]
    cdef int64_t floats = output_floats(made)
    if image is not maker.buffers[OUTPUT] or image.number != ARENA or image.uses != 2:
        return False
    if not costs.forces_bands:
        if floats < SMALLEST_IMAGE * costs.hardware.l2 * costs.hardware.threads:
            return False
    return (
        image.size == floats * <int64_t>sizeof(float)
        and made.images == read.images
        and made.output[1] == read.input[1] > 1
        and made.output[2] == read.input[2]
        and made.output_stride == read.input_stride == read.groups * read.channels
    )


cdef Call joined(list stages, BandsPlan* plan, CostModel costs):
    cdef Hardware alone = costs.hardware
    cdef Call stage, call
    cdef Operand* operand
    cdef int number, index
    alone.threads = 1
    for number in range(plan.count):
        costs.isa.block(&plan.stages[number], &alone)
    call = new_call(
        "bands", costs.isa.nhwc_bands, plan, sizeof(BandsPlan), plan.count * WINDOW_OPERANDS
    )
    for number in range(plan.count):
        stage = stages[number]
        for index in range(WINDOW_OPERANDS):
            if (index == INPUT and number > 0) or (index == OUTPUT and number < plan.count - 1):
                call.add(None, 0)
            else:
                operand = call.add(stage.buffers[index], 0)
                operand[0] = stage.operands[index]
    call.layer = (<Call>stages[0]).layer
    call.layout = "NHWC"
    call.stages = stages
    return call


cdef bint plan_stages(BandsPlan* plan, int count, CostModel costs) noexcept:
    plan.count = count
    return costs.isa.plan_bands(plan, &costs.hardware, costs.forces_bands)


cdef int count_stages(list calls, Py_ssize_t first, BandsPlan* plan, CostModel costs) except -1:
    """From `first` on. With more than one, `plan` is theirs."""
    cdef int count = 1, best, shorter
    while count < min(len(calls) - first, MAX_STAGES):
        if not may_vanish(calls[first + count - 1], calls[first + count], costs):
            break
        plan.stages[0] = plan_of(calls[first])[0]
        plan.stages[count] = plan_of(calls[first + count])[0]
        if not plan_stages(plan, count + 1, costs):
            break
        count += 1
    # A run is cut back to its smallest image, which is the one to be stored.
    best = count
    for shorter in range(count - 1, 1, -1):
        if output_floats(&plan.stages[shorter - 1]) < output_floats(&plan.stages[best - 1]):
            best = shorter
    if best > 1:
        plan_stages(plan, best, costs)
    return best


cdef list with_bands(list calls, CostModel costs):
    cdef list kept = []
    cdef BandsPlan plan
    cdef Py_ssize_t first = 0
    cdef int count
    while first < len(calls):
        count = count_stages(calls, first, &plan, costs) if costs.allows_bands else 1
        kept.append(joined(calls[first:first + count], &plan, costs) if count > 1 else calls[first])
        first += count
    return kept
