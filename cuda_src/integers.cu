// Kernels about whole numbers: pooling masks, and reports of a bad label.

KERNEL convert(i64 count, const int *integers, T *output) {
    FOR_EACH (index, count) output[index] = (T)integers[index];
}

// `mailbox` is host memory, which is touched only when there is something to report.
KERNEL report(const T *offender, double *mailbox, double complaint) {
    if (*offender != -infinity() && mailbox[0] == 0) mailbox[0] = complaint, mailbox[1] = *offender;
}
