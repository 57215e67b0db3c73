// As map.cu, for operands that are dense or a single value.

KERNEL map_flat(i64 count, Operands operands, Scalars scalars) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    const unsigned whole = (unsigned)count / WIDTH * WIDTH;
    apply_flat<WIDTH>(operands, scalars, 0, whole, thread, threads);
    apply_flat<1>(operands, scalars, whole, count, thread, threads);
}
