// How a window slides along one axis of an image. The generated lines in front define:
//   Place       a signed type that holds any place in the padded image, and Unsigned, its twin
//   ROWS, COLS  the template arguments of the last two axes
//   STRIP       how many results, one below the other, a thread computes from shared loads.

// A template argument of 0 leaves that number to the launch. The others let the loops unroll.
template <int KERNEL_SIZE, int STRIDE, int DILATION, int COVERS> struct AxisOf {
    Divisor image, grid;
    i64 given_kernel, given_pad, given_stride, given_dilation, given_covers;

    METHOD int kernel() const { return KERNEL_SIZE ? KERNEL_SIZE : given_kernel; }
    METHOD Place pad() const { return given_pad; }
    METHOD Place stride() const { return STRIDE ? STRIDE : given_stride; }
    METHOD Place dilation() const { return DILATION ? DILATION : given_dilation; }
    // How many windows to try, to find all that cover a pixel.
    METHOD int covers() const { return COVERS ? COVERS : given_covers; }

    METHOD Place pixel_under(Place window, int tap) const {
        return window * stride() - pad() + tap * dilation();
    }
    METHOD bool has_pixel(Place pixel) const { return (Unsigned)pixel < (Unsigned)image.value; }
    METHOD bool has_window(Place window) const { return (Unsigned)window < (Unsigned)grid.value; }

    // The nth tap that can lie over a pixel. It may be past the kernel's end.
    METHOD Place tap_over(Place pixel, int nth) const {
        return dilation() == 1 ? (Unsigned)(pixel + pad()) % (Unsigned)stride() + nth * stride()
                               : nth;
    }
    // The window that has that tap there. Ask `has_window` whether it exists.
    METHOD Place window_over(Place pixel, int nth) const {
        if (dilation() == 1) return (Place)((Unsigned)(pixel + pad()) / (Unsigned)stride()) - nth;
        const Place start = pixel + pad() - nth * dilation();
        return start % stride() ? -1 : start / stride();
    }
};

typedef AxisOf<0, 0, 0, 0> Axis;
typedef AxisOf<ROWS> Rows;
typedef AxisOf<COLS> Cols;
