from libc.stdint cimport int64_t

cdef enum:
    COLUMNS = 7  # of a detection
    MAX_INPUTS = 5

# As Detect in ir/forms.py.
cdef struct Detection:
    int64_t classes, background, sets, offset_count, top_k, keep_top_k
    int code
    bint has_variances, clips, has_objectness, moves_priors
    double extra, threshold, objectness_threshold, nms_threshold, eta
    # These depend on the inputs.
    int64_t priors, item_size
    const char* inputs[MAX_INPUTS]
    # For each image, a row that starts with an int64 count, and then rows of (prior, label, score,
    # box).
    char* table


cdef Detection detection_of(object form) except *
cdef int64_t table_rows(const Detection* job) noexcept nogil
cdef size_t scratch_bytes(const Detection* job) noexcept nogil
cdef void detect_task(const void* untyped, int64_t image, void* scratch) noexcept nogil
