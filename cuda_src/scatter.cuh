// Sums of values that reach their places in any order. They are added as integers, whose sum does
// not depend on the order, so the same launch always gives the same bits.
//
// The kernel that scatters runs twice: to find each place's largest exponent, and then to add its
// values in units of that, as DIGITS numbers of `bits` bits. `round_sums` ends the work.

enum { DIGITS = sizeof(T) / 4, EXPONENT_BIAS = 2048, NOT_FINITE = 2 * EXPONENT_BIAS };
enum { PLUS_INFINITY = 1, MINUS_INFINITY = 2 }; // both together are a NaN

struct Scatter {
    void *pointers[2]; // the exponents and the digits, which start as zeros
    i64 bits, is_measuring;

    METHOD int *exponent(unsigned place) const { return (int *)pointers[0] + place; }
    METHOD u64 *digits(unsigned place) const { return (u64 *)pointers[1] + (u64)place * DIGITS; }

    METHOD void add(unsigned place, T value) const {
        if (value == 0) return;
        if (is_measuring) {
            int own;
            frexp(value, &own);
            atomicMax(exponent(place), fabs(value) < infinity() ? own + EXPONENT_BIAS : NOT_FINITE);
        } else if (*exponent(place) == NOT_FINITE) {
            atomicOr(digits(place), (value < infinity() ? 0 : PLUS_INFINITY) |
                                        (value > -infinity() ? 0 : MINUS_INFINITY));
        } else {
            T rest = ldexp(value, (int)bits + EXPONENT_BIAS - *exponent(place));
            UNROLLED_FOR (int i = 0; i < DIGITS; i++) {
                const i64 digit = rest;
                atomicAdd(digits(place) + i, (u64)digit);
                rest = (rest - digit) * (T)(1LL << bits);
            }
        }
    }
};
