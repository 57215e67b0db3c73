// As map_flat.cu, for many sets of operands at once. A block takes a piece of one set.

struct Piece {
    Operands operands;
    Scalars scalars;
    i64 in_vectors, count; // of elements
};

KERNEL map_many(i64 count, const Piece *pieces) {
    for (unsigned index = blockIdx.x; index < count; index += gridDim.x) {
        const Piece piece = pieces[index];
        apply_flat<WIDTH>(piece.operands, piece.scalars, 0, piece.in_vectors, threadIdx.x,
                          blockDim.x);
        apply_flat<1>(piece.operands, piece.scalars, piece.in_vectors, piece.count, threadIdx.x,
                      blockDim.x);
    }
}
