"""Decoding and suppression of boxes, which are rows of (x1, y1, x2, y2)."""

from cython cimport floating
from libc.math cimport exp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

import numpy as np

from pycaffe_lite.backend.cpu._plan cimport Address, JobList, add_job, call_on

cdef enum:  # PriorBoxParameter.CodeType
    CORNER = 1
    CENTER_SIZE = 2

# What an intersection is divided by.
cdef enum:
    UNION
    SMALLER
    BETTER


cdef inline void decode_box(
    const double* prior, const double* offsets, int code, double extra, double* box
) noexcept nogil:
    """`box` may be `prior`."""
    cdef double side, centre, reach
    cdef int x
    for x in range(2):
        side = 1 if code == CORNER else prior[x + 2] - prior[x] + extra
        if code == CENTER_SIZE:
            centre = prior[x] + side * (0.5 + offsets[x])
            reach = side * exp(offsets[x + 2]) / 2
            box[x] = centre - reach
            box[x + 2] = centre + reach
        else:
            box[x] = prior[x] + side * offsets[x]
            box[x + 2] = prior[x + 2] + side * offsets[x + 2]


def decode(const double[:, ::1] priors, const double[:, ::1] offsets, int code, double extra=0):
    """Apply offsets, already scaled by their variances. A side is x2 - x1 + extra long."""
    if not (priors.shape[0] == offsets.shape[0] and priors.shape[1] == offsets.shape[1] == 4):
        raise ValueError("priors and offsets must both be (n, 4)")
    result = np.empty((priors.shape[0], 4))
    cdef double[:, ::1] boxes = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(priors.shape[0]):
            decode_box(&priors[i, 0], &offsets[i, 0], code, extra, &boxes[i, 0])
    return result


cdef inline double overlap(
    const double* a, const double* b, double extra, int divisor
) noexcept nogil:
    """`b` is the better box."""
    cdef double width = min(a[2], b[2]) - max(a[0], b[0]) + extra
    cdef double height = min(a[3], b[3]) - max(a[1], b[1]) + extra
    if (width <= 0) | (height <= 0):  # one branch, which is easier to predict than two
        return 0
    cdef double own = (a[2] - a[0] + extra) * (a[3] - a[1] + extra)
    cdef double other = (b[2] - b[0] + extra) * (b[3] - b[1] + extra)
    if divisor == UNION:
        return width * height / (own + other - width * height)
    return width * height / (min(own, other) if divisor == SMALLER else other)


def suppress(
    const double[:, ::1] boxes, double threshold, double extra=0, double eta=1,
    Py_ssize_t most=-1, int divisor=0,
):
    """The boxes, given best first, that overlap no kept one by more than `threshold`.

    While the threshold is over 0.5, each kept box multiplies it by `eta`. The overlap is the
    intersection over the union (`divisor` 0), the smaller area (1) or the better box's (2).
    """
    if boxes.shape[1] != 4:
        raise ValueError("boxes must be (n, 4)")
    result = np.empty(boxes.shape[0], np.intp)
    cdef Py_ssize_t[::1] kept = result
    cdef Py_ssize_t i, j, count = 0
    with nogil:
        for i in range(boxes.shape[0]):
            if count == most:
                break
            for j in range(count):
                if overlap(&boxes[i, 0], &boxes[kept[j], 0], extra, divisor) > threshold:
                    break
            else:
                kept[count] = i
                count += 1
                if threshold > 0.5:
                    threshold *= eta
    return result[:count]


# SSD's detections. Each class suppresses its own boxes, and the best of all survivors are kept. So
# the classes take turns, best box first, and no box after the last kept one is sorted or decoded.

cdef enum:
    COLUMNS = 7  # of a detection
    MAX_INPUTS = 5
    PRIORS_PER_BLOCK = 16

# As Detect in ir/forms.py.
cdef struct Detection:
    int64_t classes, background, sets, offset_count, top_k, keep_top_k
    int code
    bint has_variances, clips, has_objectness, moves_priors
    double extra, threshold, objectness_threshold, nms_threshold, eta
    int64_t images, priors, item_size
    const char* inputs[MAX_INPUTS]
    # For each image, a row that starts with an int64 count, and then rows of (prior, label, score,
    # box).
    char* table

cdef struct Ranked:
    double score
    int64_t index

cdef struct Kept:
    double box[4]
    Ranked prior

cdef struct Class:
    Ranked* waiting  # a heap of its priors
    Kept* kept
    int64_t waiting_count, kept_count
    int64_t turns_left
    double nms_threshold


cdef inline bint is_better(Ranked a, Ranked b) noexcept nogil:
    return (a.score > b.score) | ((a.score == b.score) & (a.index < b.index))


cdef inline void sift_down(Ranked* heap, int64_t count, int64_t place) noexcept nogil:
    cdef Ranked sinking = heap[place]
    cdef int64_t child = 2 * place + 1
    while child < count:
        if child + 1 < count:
            child += is_better(heap[child + 1], heap[child])
        if not is_better(heap[child], sinking):
            break
        heap[place] = heap[child]
        place = child
        child = 2 * place + 1
    heap[place] = sinking


cdef void make_heap(Ranked* heap, int64_t count) noexcept nogil:
    cdef int64_t place
    for place in range(count // 2 - 1, -1, -1):
        sift_down(heap, count, place)


cdef inline int64_t at_most(int64_t count, int64_t limit) noexcept nogil:
    """A negative limit is none."""
    return count if limit < 0 else min(count, limit)


cdef int64_t max_kept_in_a_class(const Detection* job) noexcept nogil:
    return at_most(at_most(job.priors, job.top_k), job.keep_top_k)


cdef int64_t table_rows(const Detection* job) noexcept nogil:
    return 1 + at_most(job.classes * max_kept_in_a_class(job), job.keep_top_k)


cdef size_t scratch_bytes(const Detection* job) noexcept nogil:
    return job.classes * (
        sizeof(Class) + sizeof(Ranked)
        + max_kept_in_a_class(job) * sizeof(Kept)
        + job.priors * (sizeof(Ranked) + sizeof(int32_t))
    )


cdef inline double score_of(
    const Detection* job, const floating* scores, const floating* objectness, int64_t prior,
    int64_t label,
) noexcept nogil:
    if job.has_objectness and objectness[2 * prior + 1] < job.objectness_threshold:
        return label == 0
    return scores[prior * job.classes + label]


cdef inline bint any_passes(
    const Detection* job, const floating* scores, int64_t count
) noexcept nogil:
    """Of the scores of whole priors. Most do not, and the first loop runs on vectors."""
    cdef floating threshold = <floating>job.threshold
    cdef int32_t passing = 0
    cdef int64_t i
    for i in range(count):
        passing += scores[i] > threshold
    i = job.background if 0 <= job.background < job.classes else count
    while i < count:
        passing -= scores[i] > threshold
        i += job.classes
    return passing != 0


cdef int64_t find_passing(
    const Detection* job, const floating* scores, const floating* objectness, int32_t* passing
) noexcept nogil:
    """The places of the scores that are over the threshold; and how many they are."""
    cdef int64_t count = 0, classes = job.classes, block, first, length, prior, label
    for block in range((job.priors + PRIORS_PER_BLOCK - 1) // PRIORS_PER_BLOCK):
        first = block * PRIORS_PER_BLOCK
        length = min(<int64_t>PRIORS_PER_BLOCK, job.priors - first)
        if job.has_objectness or any_passes(job, scores + first * classes, length * classes):
            for prior in range(first, first + length):
                for label in range(classes):
                    if label != job.background:
                        passing[count] = <int32_t>(prior * classes + label)
                        count += score_of(job, scores, objectness, prior, label) > job.threshold
    return count


cdef void sort_into_classes(
    const Detection* job, const floating* scores, const floating* objectness, Class* classes,
    char* room,
) noexcept nogil:
    cdef int64_t class_count = job.classes, most_kept = max_kept_in_a_class(job), prior, label, i
    cdef Kept* kept = <Kept*>room
    cdef Ranked* waiting = <Ranked*>(kept + class_count * most_kept)
    cdef int32_t* passing = <int32_t*>(waiting + class_count * job.priors)
    cdef int64_t count = find_passing(job, scores, objectness, passing)
    cdef double score
    cdef Class* own
    for label in range(class_count):
        classes[label].waiting_count = 0
    for i in range(count):
        classes[passing[i] % <int32_t>class_count].waiting_count += 1
    for label in range(class_count):
        i = classes[label].waiting_count
        classes[label] = Class(
            waiting=waiting, kept=kept, waiting_count=0, kept_count=0,
            turns_left=at_most(i, job.top_k), nms_threshold=job.nms_threshold,
        )
        waiting += i
        kept += min(i, most_kept)
    for i in range(count):
        prior = passing[i] // <int32_t>class_count
        label = passing[i] - prior * class_count
        own = classes + label
        score = score_of(job, scores, objectness, prior, label)
        own.waiting[own.waiting_count] = Ranked(score, prior)
        own.waiting_count += 1


cdef inline void move_box(
    const Detection* job, const floating* offsets, int64_t prior, double* box
) noexcept nogil:
    cdef const floating* variances = <const floating*>job.inputs[2] + 4 * (job.priors + prior)
    cdef double[4] scaled
    cdef int i
    for i in range(4):
        scaled[i] = <double>offsets[i] * variances[i] if job.has_variances else offsets[i]
    decode_box(box, scaled, job.code, job.extra, box)


cdef void find_box(
    const Detection* job, const floating* priors, int64_t image, int64_t label, int64_t prior,
    double* box,
) noexcept nogil:
    cdef int64_t place = image * job.priors + prior
    cdef int64_t own = (place * job.sets + label % job.sets) * job.offset_count
    cdef int i
    for i in range(4):
        box[i] = priors[4 * prior + i]
    if job.moves_priors:
        move_box(job, <const floating*>job.inputs[4] + 4 * place, prior, box)
    move_box(job, <const floating*>job.inputs[0] + own, prior, box)
    if job.clips:
        for i in range(4):
            box[i] = 0 if box[i] < 0 else 1 if box[i] > 1 else box[i]


cdef bint survives(const Detection* job, const Class* own, const double* box) noexcept nogil:
    cdef int64_t i
    for i in range(own.kept_count):
        if overlap(box, own.kept[i].box, job.extra, UNION) > own.nms_threshold:
            return False
    return True


cdef void write_rows(const Detection* job, const Class* classes, floating* header) noexcept nogil:
    cdef floating* row = header + COLUMNS
    cdef const Kept* kept
    cdef int64_t count = 0, label, i, x
    for label in range(job.classes):
        for i in range(classes[label].kept_count):
            kept = classes[label].kept + i
            row[0] = kept.prior.index
            row[1] = label
            row[2] = <floating>kept.prior.score
            for x in range(4):
                row[3 + x] = <floating>kept.box[x]
            row += COLUMNS
            count += 1
    memcpy(header, &count, sizeof(count))


cdef void detect_in(
    const Detection* job, int64_t image, floating* table, void* scratch
) noexcept nogil:
    cdef Class* classes = <Class*>scratch
    cdef Ranked* turns = <Ranked*>(classes + job.classes)  # a heap of the classes' next scores
    cdef const floating* scores = <const floating*>job.inputs[1] + image * job.priors * job.classes
    cdef const floating* objectness = <const floating*>job.inputs[3]
    if job.has_objectness:
        objectness += 2 * image * job.priors
    sort_into_classes(job, scores, objectness, classes, <char*>(turns + job.classes))

    cdef int64_t in_play = 0, total = 0, label
    cdef Class* own
    cdef Kept best
    for label in range(job.classes):
        own = classes + label
        if own.turns_left:
            make_heap(own.waiting, own.waiting_count)
            turns[in_play] = Ranked(own.waiting[0].score, label)
            in_play += 1
    make_heap(turns, in_play)
    while in_play and total != job.keep_top_k:
        label = turns[0].index
        own = classes + label
        best.prior = own.waiting[0]
        find_box(job, <const floating*>job.inputs[2], image, label, best.prior.index, best.box)
        if survives(job, own, best.box):
            own.kept[own.kept_count] = best
            own.kept_count += 1
            total += 1
            if own.nms_threshold > 0.5:
                own.nms_threshold *= job.eta
        own.turns_left -= 1
        if own.turns_left:
            own.waiting_count -= 1
            own.waiting[0] = own.waiting[own.waiting_count]
            sift_down(own.waiting, own.waiting_count, 0)
            turns[0].score = own.waiting[0].score
        else:
            in_play -= 1
            turns[0] = turns[in_play]
        sift_down(turns, in_play, 0)
    write_rows(job, classes, table + image * table_rows(job) * COLUMNS)


cdef void detect_task(const void* untyped, int64_t image, void* scratch) noexcept nogil:
    cdef const Detection* job = <const Detection*>untyped
    if job.item_size == sizeof(float):
        detect_in(job, image, <float*>job.table, scratch)
    else:
        detect_in(job, image, <double*>job.table, scratch)


cdef void detect_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Detection job = (<const Detection*>plan)[0]
    cdef int i
    job.table = <char*>operands[0]
    for i in range(3 + job.has_objectness + job.moves_priors):
        job.inputs[i] = <const char*>operands[1 + i]
    add_job(jobs, detect_task, &job, sizeof(job), job.images, scratch_bytes(&job))


cdef Detection detection_of(object form, list shapes) except *:
    cdef Detection job
    job.classes = form.classes
    job.background = form.background
    job.sets = form.sets
    job.offset_count = form.offset_count
    job.top_k = form.top_k
    job.keep_top_k = form.keep_top_k
    job.code = form.code
    job.has_variances = form.has_variances
    job.clips = form.clips
    job.has_objectness = form.objectness_threshold is not None
    job.moves_priors = form.moves_priors
    job.extra = form.counts_pixels
    job.threshold = form.threshold
    job.objectness_threshold = form.objectness_threshold or 0
    job.nms_threshold = form.nms_threshold
    job.eta = form.eta
    job.priors = form.prior_count(shapes)
    job.images = shapes[0][0]
    job.item_size = 0
    job.inputs = [NULL, NULL, NULL, NULL, NULL]
    job.table = NULL
    return job


def table_shape(form, list shapes):
    """The room for all that a Detect form could find in inputs of these shapes."""
    cdef Detection job = detection_of(form, shapes)
    return job.images, 1, table_rows(&job), COLUMNS


def bind(form, inputs, table):
    """The call that fills the table. All are dense tensors, or else arrays, of one type."""
    cdef Detection plan = detection_of(form, [each.shape for each in inputs])
    plan.item_size = table.dtype.itemsize
    call = call_on("detect", detect_kernel, &plan, sizeof(plan), (table, *inputs))
    call.keeps_denormals = True
    return call


def rows_of(const floating[:, :, :, ::1] table):
    """A table's detections as (1, 1, rows, 7), and the prior behind each.

    With no detection at all, each image gets a row of its number and then -1 throughout.
    """
    cdef int64_t images = table.shape[0], total = 0, place = 0, count, image, i
    for image in range(images):
        memcpy(&count, &table[image, 0, 0, 0], sizeof(count))
        total += count
    result = np.empty((1, 1, total or images, COLUMNS), "f" if floating is float else "d")
    chosen = np.empty(total, np.int64)
    cdef floating[:, :, :, ::1] rows = result
    cdef int64_t[::1] priors = chosen
    for image in range(images):
        if not total:
            rows[0, 0, image, :] = -1
            rows[0, 0, image, 0] = image
        memcpy(&count, &table[image, 0, 0, 0], sizeof(count))
        for i in range(1, 1 + count):
            memcpy(&rows[0, 0, place, 0], &table[image, 0, i, 0], COLUMNS * sizeof(floating))
            priors[place] = <int64_t>table[image, 0, i, 0]
            rows[0, 0, place, 0] = image
            place += 1
    return result, chosen
