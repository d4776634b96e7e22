// Reducing and resizing a uint8 picture on the device. The arithmetic is rounded like Pillow's, so that a photo
// gives the same boxes whether it is cut here or on the host.
//
// A source has any strides, in bytes. A negative channel stride reads BGR as RGB, and 0 reads grey.

typedef unsigned char Byte;

// Each tile is a region of the reduced picture: six ints, for left, top, right, bottom and the two factors.
// Past its region, a tile repeats the region's last row and column.
extern "C" __global__ void cut_tiles(
    const Byte* __restrict__ source, long long down, long long across, long long channel, int height, int width,
    const int* __restrict__ regions, Byte* __restrict__ tiles, int rows, int columns) {
    const unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= (unsigned)rows * columns) return;
    const int* region = regions + 6 * blockIdx.y;
    const int left = min(region[0] + (int)(item % columns), region[2] - 1) * region[4];
    const int top = min(region[1] + (int)(item / columns), region[3] - 1) * region[5];
    const int right = min(left + region[4], width), bottom = min(top + region[5], height);
    const unsigned long long count = (unsigned long long)(right - left) * (bottom - top);
    unsigned long long sums[3] = {count / 2, count / 2, count / 2};
    for (int y = top; y < bottom; ++y)
        for (int x = left; x < right; ++x)
            for (int c = 0; c < 3; ++c) sums[c] += source[y * down + x * across + c * channel];
    const unsigned inverse = (unsigned)(16777216.0f / (float)count);
    Byte* out = tiles + ((size_t)blockIdx.y * rows * columns + item) * 3;
    for (int c = 0; c < 3; ++c) out[c] = (Byte)(sums[c] * inverse >> 24);
}

// One axis of a resize with a triangle filter that is as wide as the shrink. It reads `lines` lines of `length` pixels,
// of which `span` are in use, and writes `places` pixels of each as a column. Two runs so resize both axes.
extern "C" __global__ void resample(
    const Byte* __restrict__ source, long long down, long long across, long long channel, int lines, int length,
    float span, Byte* __restrict__ resized, int places) {
    const unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= (unsigned)lines * places) return;
    const int line = item % lines, place = item / lines;
    const double scale = (double)span / places, reach = fmax(scale, 1.0), centre = (place + 0.5) * scale;
    const int first = max((int)(centre - reach + 0.5), 0), end = min((int)(centre + reach + 0.5), length);
    double total = 0;
    for (int at = first; at < end; ++at) total += fmax(1 - fabs((at - centre + 0.5) / reach), 0.0);
    int sums[3] = {1 << 21, 1 << 21, 1 << 21};
    for (int at = first; at < end; ++at) {
        const int weight = (int)(fmax(1 - fabs((at - centre + 0.5) / reach), 0.0) / total * (1 << 22) + 0.5);
        for (int c = 0; c < 3; ++c) sums[c] += weight * source[line * down + at * across + c * channel];
    }
    for (int c = 0; c < 3; ++c) resized[(size_t)item * 3 + c] = (Byte)min(sums[c] >> 22, 255);
}
