"""Strided views of buffers, and the loops of element-wise work over them."""

from libc.string cimport memcmp, memcpy

from pycaffe_lite.backend.cpu._kernels cimport (
    FOLD_NONE, MAX_OPERANDS, MAX_REGISTERS, ElementwisePlan, Isa, TranspositionPlan, ceil_div,
)
from pycaffe_lite.backend.cpu._plan cimport Operand, new_call

from pycaffe_lite.errors import InvalidInputError

cdef enum:
    WORK_PER_TASK = 16384  # elements times instructions
    BLOCK_OVERHEAD = 64  # starting a block takes about as long as this many elements
    FEW_RESULTS = 16
    MAX_PARTS = 64
    WIDEST_VECTOR = 16
    MIN_BLOCK = 256  # elements
    MAX_BLOCK = 2048


cdef bint is_same_shape(const Shape* a, const Shape* b) noexcept:
    return a.rank == b.rank and not memcmp(a.sizes, b.sizes, a.rank * sizeof(int64_t))


cdef int set_shape(Shape* shape, object sizes) except -1:
    cdef int axis
    assert len(sizes) <= MAX_RANK
    shape.rank = len(sizes)
    for axis in range(shape.rank):
        shape.sizes[axis] = sizes[axis]
    return 0


cdef tuple as_tuple(const int64_t* sizes, int rank):
    return tuple([size for size in sizes[:rank]])


cdef View new_view(object buffer, int64_t item_size, const Shape* shape, bint is_nhwc):
    """From the buffer's start, with no gaps."""
    cdef View view = View.__new__(View)
    cdef int64_t step = shape.sizes[1] if is_nhwc else 1
    cdef int axis
    view.buffer = buffer
    view.item_size = item_size
    view.shape.rank = shape.rank
    for axis in reversed(range(shape.rank)):
        view.shape.sizes[axis] = shape.sizes[axis]
        if is_nhwc and axis == 1:
            view.strides[axis] = 1
        else:
            view.strides[axis] = step
            step *= shape.sizes[axis]
    return view


cdef View view_of(object tensor):
    cdef View view = View.__new__(View)
    cdef int axis
    view.buffer = tensor.memory
    view.item_size = view.buffer.dtype.itemsize
    view.offset = tensor.offset
    set_shape(&view.shape, tensor.shape)
    strides = tensor.strides
    for axis in range(view.shape.rank):
        view.strides[axis] = strides[axis]
    return view


cdef class View:
    """A Tensor of ir/tensor.py, at compiled speed. Its buffer is a Buffer or a Memory."""

    cdef View alias(self):
        cdef View view = new_view(self.buffer, self.item_size, &self.shape, False)
        view.offset = self.offset
        memcpy(view.strides, self.strides, self.shape.rank * sizeof(int64_t))
        return view

    cdef bint is_dense(self) noexcept:
        cdef int64_t step = 1
        cdef int axis
        for axis in reversed(range(self.shape.rank)):
            if self.shape.sizes[axis] > 1 and self.strides[axis] != step:
                return not count_of(&self.shape)
            step *= self.shape.sizes[axis]
        return True

    cdef int64_t pixel_stride(self) noexcept:
        """0 unless these are NHWC images of up to three axes, with evenly spaced pixels."""
        cdef int64_t stride = 0, pixels = 1
        cdef int axis
        if not 3 <= self.shape.rank <= 5 or (self.shape.sizes[1] > 1 and self.strides[1] != 1):
            return 0
        for axis in reversed(range(self.shape.rank)):
            if axis == 1 or self.shape.sizes[axis] == 1:
                continue
            stride = stride or self.strides[axis]
            if self.strides[axis] != stride * pixels:
                return 0
            pixels *= self.shape.sizes[axis]
        return stride or self.shape.sizes[1]

    cdef bint is_same(self, View other) noexcept:
        """For views of one shape."""
        cdef int axis
        for axis in range(self.shape.rank):
            if self.shape.sizes[axis] > 1 and self.strides[axis] != other.strides[axis]:
                return False
        return self.buffer is other.buffer and self.offset == other.offset

    cdef View reshaped(self, const Shape* shape):
        """None if the strides do not allow it."""
        cdef View view = new_view(self.buffer, self.item_size, shape, False)
        cdef int axis, old = self.shape.rank
        cdef int64_t left = 1, step = 1  # `left` elements, `step` apart, are in no new axis yet
        view.offset = self.offset
        if self.is_dense():
            return view
        for axis in reversed(range(shape.rank)):
            while left % shape.sizes[axis]:
                old -= 1
                if self.shape.sizes[old] == 1:
                    continue
                if left == 1:
                    step = self.strides[old]
                elif self.strides[old] != left * step:
                    return None
                left *= self.shape.sizes[old]
            view.strides[axis] = step
            left //= shape.sizes[axis]
            step *= shape.sizes[axis]
        return view

    cdef View permuted(self, const int* order):
        cdef View view = self.alias()
        cdef int axis
        for axis in range(self.shape.rank):
            view.shape.sizes[axis] = self.shape.sizes[order[axis]]
            view.strides[axis] = self.strides[order[axis]]
        return view

    cdef View cut(self, int axis, int64_t start, int64_t size):
        cdef View view = self.alias()
        view.offset += start * self.strides[axis]
        view.shape.sizes[axis] = size
        return view

    cdef int add_to(self, Call call, bint is_written) except -1:
        """As the call's next operand, with the region that it covers."""
        cdef Operand* operand = call.add(self.buffer, self.offset * self.item_size)
        cdef int64_t extent = 1, width = 1, period = 0, before = 0, stride
        cdef int axis
        while before != width:  # the longest run without gaps
            before = width
            for axis in range(self.shape.rank):
                if self.strides[axis] == width:
                    width *= self.shape.sizes[axis]
        for axis in range(self.shape.rank):
            stride = self.strides[axis]
            extent += (self.shape.sizes[axis] - 1) * stride
            if self.shape.sizes[axis] > 1 and stride >= width:
                period = common_divisor(period, stride)
        operand.extent = extent * self.item_size
        operand.width = width * self.item_size
        operand.period = period * self.item_size
        operand.is_written = is_written
        return 0


cdef int64_t common_divisor(int64_t a, int64_t b) noexcept:
    return common_divisor(b, a % b) if b else a


cdef struct Loop:
    int64_t size
    int64_t strides[MAX_OPERANDS]

cdef struct Nest:
    int count
    Loop loops[MAX_RANK + 2]


cdef void sort_loops(Nest* nest, int operands) noexcept:
    """Into the memory order of the last operand that has every axis."""
    cdef int guide, i, j
    cdef Loop loop
    for guide in reversed(range(operands)):
        for i in range(nest.count):
            if not nest.loops[i].strides[guide]:
                break
        else:
            break
    else:
        return
    for i in range(1, nest.count):
        j = i
        while j and nest.loops[j - 1].strides[guide] < nest.loops[j].strides[guide]:
            loop = nest.loops[j]
            nest.loops[j] = nest.loops[j - 1]
            nest.loops[j - 1] = loop
            j -= 1


cdef void merge_loops(Nest* nest, int operands) noexcept:
    """Neighbours that all operands walk alike."""
    cdef int i, operand, count = 0
    cdef int64_t size
    for i in range(nest.count):
        size = nest.loops[i].size
        for operand in range(operands):
            if not count:
                break
            if nest.loops[count - 1].strides[operand] != nest.loops[i].strides[operand] * size:
                break
        else:
            count -= 1
            size *= nest.loops[count].size
        nest.loops[count] = nest.loops[i]
        nest.loops[count].size = size
        count += 1
    nest.count = count


cdef int broadcast(Nest* nest, list operands) except -1:
    """The fewest loops over the operands, outermost first."""
    cdef View view
    cdef Loop* loop
    cdef int rank = 0, depth, axis, index
    for view in operands:
        rank = max(rank, view.shape.rank)
    nest.count = 0
    for depth in range(rank, 0, -1):
        loop = &nest.loops[nest.count]
        loop.size = 1
        for index in range(len(operands)):
            view = operands[index]
            axis = view.shape.rank - depth
            loop.strides[index] = 0
            if axis >= 0 and view.shape.sizes[axis] != 1:
                assert loop.size in (1, view.shape.sizes[axis])
                loop.size = view.shape.sizes[axis]
                loop.strides[index] = view.strides[axis]
        if loop.size != 1:
            nest.count += 1
    sort_loops(nest, len(operands))
    merge_loops(nest, len(operands))
    return 0


cdef bint is_transposition(const Nest* nest, TranspositionPlan* plan) noexcept:
    if nest.count not in (2, 3):
        return False
    cdef const Loop* columns = &nest.loops[nest.count - 2]
    cdef const Loop* rows = &nest.loops[nest.count - 1]
    plan.batch = nest.loops[0].size if nest.count == 3 else 1
    plan.rows = rows.size
    plan.columns = columns.size
    plan.input_stride = rows.strides[0]
    plan.output_stride = columns.strides[1]
    plan.input_batch_stride = nest.loops[0].strides[0]
    plan.output_batch_stride = nest.loops[0].strides[1]
    return columns.strides[0] == rows.strides[1] == 1 and rows.strides[0] >= 2


cdef int64_t count_steps(const Nest* nest) noexcept:
    cdef int64_t steps = 1
    cdef int i
    for i in range(nest.count):
        steps *= nest.loops[i].size
    return steps


cdef void push(Nest* nest, const Loop* loop, int64_t block, int operands) noexcept:
    """The loop, in steps of `block`."""
    cdef int operand
    nest.loops[nest.count].size = ceil_div(loop.size, block)
    for operand in range(operands):
        nest.loops[nest.count].strides[operand] = loop.strides[operand] * block
    nest.count += 1


cdef void pop(Nest* nest, Loop* loop, int operands) noexcept:
    """With none left, a loop of one step."""
    cdef int operand
    if nest.count:
        nest.count -= 1
        loop[0] = nest.loops[nest.count]
        return
    loop.size = 1
    for operand in range(operands):
        loop.strides[operand] = 0


cdef void set_block(ElementwisePlan* plan, int64_t limit) noexcept:
    cdef int64_t fitting = limit // plan.columns, even
    if fitting < 2:
        even = ceil_div(plan.columns, ceil_div(plan.columns, limit))
        plan.block_rows = 1
        plan.block_columns = min(plan.columns, ceil_div(even, WIDEST_VECTOR) * WIDEST_VECTOR)
        return
    if fitting > WIDEST_VECTOR:  # whole vectors can be stored straight into the output
        fitting -= fitting % WIDEST_VECTOR
    plan.block_rows = min(plan.rows, fitting)
    plan.block_columns = plan.columns


cdef void lay_out(ElementwisePlan* plan, const Nest* whole, int64_t limit) noexcept:
    """Blocks of about `limit` elements, and their tasks."""
    cdef int operands = plan.inputs + plan.outputs, i
    cdef Nest kept, folded
    cdef Loop rows, columns
    cdef bint ends_folded = False
    kept.count = folded.count = 0
    for i in range(whole.count):
        ends_folded = not whole.loops[i].strides[operands - 1]
        push(&folded if ends_folded else &kept, &whole.loops[i], 1, operands)
    # Whether vectors should run along folded axes rather than across results.
    plan.fold_within_block = plan.fold != FOLD_NONE and (
        count_steps(&kept) < FEW_RESULTS or (ends_folded and count_steps(&folded) >= WIDEST_VECTOR)
    )
    cdef Nest* blocked = &folded if plan.fold_within_block else &kept
    pop(blocked, &columns, operands)
    pop(blocked, &rows, operands)
    plan.rows = rows.size
    plan.columns = columns.size
    set_block(plan, limit)
    plan.row_loop = kept.count + (folded.count if plan.fold_within_block else 0)
    plan.column_loop = plan.row_loop + 1
    push(blocked, &rows, plan.block_rows, operands)
    push(blocked, &columns, plan.block_columns, operands)

    cdef int64_t results = count_steps(&kept)
    cdef int64_t per_block = plan.block_rows * plan.block_columns + BLOCK_OVERHEAD
    cdef int64_t work = count_steps(&folded) * per_block * max(plan.instructions, 1)
    plan.blocks_per_result = count_steps(&folded)
    plan.blocks = results * plan.blocks_per_result
    plan.blocks_per_task = plan.blocks_per_result * ceil_div(WORK_PER_TASK, work)
    # Parts depend on the shape alone, so the bits do not depend on the number of threads.
    plan.parts = 1
    if plan.fold_within_block and results < FEW_RESULTS:
        plan.parts = max(min(plan.blocks_per_result, work // WORK_PER_TASK, MAX_PARTS), 1)

    plan.loops = kept.count + folded.count
    cdef int64_t* strides = plan.nest + plan.loops
    cdef const Loop* loop
    for i in range(plan.loops):
        loop = &kept.loops[i] if i < kept.count else &folded.loops[i - kept.count]
        plan.nest[i] = loop.size
        memcpy(strides + i * operands, loop.strides, operands * sizeof(int64_t))
    memcpy(strides + plan.loops * operands, rows.strides, operands * sizeof(int64_t))
    memcpy(strides + (plan.loops + 1) * operands, columns.strides, operands * sizeof(int64_t))


cdef class Elementwise:
    """A formula's bytecode with its constants, for operands of any shape."""

    def __init__(self, bytecode, scalars, int64_t inputs, int64_t fold, bint accumulates):
        if bytecode.registers > MAX_REGISTERS or inputs + bytecode.results > MAX_OPERANDS:
            raise InvalidInputError("the formula is too large for one kernel: split the layer")
        cdef const int32_t[::1] code = bytecode.code
        cdef const double[::1] constants = scalars
        self.held = code, constants
        self.code = &code[0]
        self.constants = &constants[0] if len(constants) else NULL
        self.constant_count = len(constants)
        self.inputs = inputs
        self.registers = bytecode.registers
        self.instructions = bytecode.instructions
        self.fold = fold
        self.accumulates = accumulates
        self.is_copy = inputs == self.registers == bytecode.results == 1 and fold == FOLD_NONE
        self.keeps_denormals = bytecode.magnifies

    def bind(self, Isa isa, int64_t l1_floats, tensors):
        """For the inputs, and then the outputs."""
        return self.call(isa.table, l1_floats, [view_of(each) for each in tensors])

    cdef Call call(self, const IsaTable* isa, int64_t l1_floats, list operands):
        cdef View view = operands[0]
        cdef int count = len(operands), index
        cdef Nest nest
        cdef TranspositionPlan transposition
        cdef Call call
        broadcast(&nest, operands)
        if self.is_copy and view.item_size == 4 and is_transposition(&nest, &transposition):
            call = new_call("reorder", isa.transpose, &transposition, sizeof(transposition), 2)
        else:
            call = self.general_call(isa, l1_floats, &nest, count, view.item_size)
        for index in range(count):
            (<View>operands[index]).add_to(call, index >= self.inputs)
        return call

    cdef Call general_call(
        self, const IsaTable* isa, int64_t l1_floats, const void* loops, int operands,
        int64_t item_size,
    ):
        cdef const Nest* nest = <const Nest*>loops
        cdef size_t numbers = (nest.count + 4) * (operands + 1)
        cdef Call call = new_call(
            "copy" if self.is_copy else "elementwise" if self.fold == FOLD_NONE else "reduce",
            isa.elementwise_float if item_size == 4 else isa.elementwise_double,
            NULL, sizeof(ElementwisePlan) + numbers * sizeof(int64_t), operands,
        )
        cdef ElementwisePlan* plan = <ElementwisePlan*>call.plan
        plan.inputs = self.inputs
        plan.outputs = operands - self.inputs
        plan.constants = self.constant_count
        plan.registers = self.registers
        plan.instructions = self.instructions
        plan.fold = self.fold
        plan.accumulate = self.accumulates
        plan.code = self.code
        plan.constant_values = self.constants
        # All registers together take half of L1.
        cdef int64_t room = l1_floats // 2 * sizeof(float) // item_size
        cdef int64_t limit = room // max(plan.registers - plan.constants, 1)
        lay_out(plan, nest, min(max(limit, MIN_BLOCK), MAX_BLOCK))
        call.held = self.held
        call.keeps_denormals = self.keeps_denormals
        return call
