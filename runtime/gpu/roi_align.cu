// RoI-Align, as ONNX defines it with mode "avg" and "half_pixel", on (B, C, H, W) features.
//
// Compile with HALF (1 for fp16 features) and CHANNELS. Boxes, coordinates and sums are fp32 either way.
// A thread owns one bin of one box in CHANNELS channels, and works out each sample's weights once for them all.
// Neighbouring threads own neighbouring bins, so a warp reads along rows of the map and writes one unbroken run.
// No shared memory, barrier or warp operation is used, so the tests can run this text on a CPU.

#if !HALF
typedef float Value;
#elif defined(__CUDA_ARCH__)
struct Value {  // Two instructions, in place of cuda_fp16.h and the toolkit that it comes with.
    unsigned short bits;
    __device__ explicit Value(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
    __device__ explicit operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};
#else
typedef _Float16 Value;
#endif

// The two cells that a sample lies between along one axis. Both are always on the map.
struct Taps {
    int low, high;
    float low_weight, high_weight;
};

__device__ inline Taps taps(float place, int cells) {
    const bool inside = place >= -1.0f && place <= (float)cells;  // False for NaN.
    const float clamped = inside ? fminf(fmaxf(place, 0.0f), (float)(cells - 1)) : 0.0f;
    const int low = (int)clamped;
    const float share = clamped - (float)low;
    return {low, low + 1 < cells ? low + 1 : low, inside ? 1.0f - share : 0.0f, share};
}

// A bin's samples along one axis.
struct Samples {
    float first, step, weight;
    int count;
};

__device__ inline Samples samples(float low, float high, int bin, int bins, int ratio, int cells) {
    const float size = (high - low) / (float)bins;
    const float count = ratio > 0 ? (float)ratio : ceilf(size);
    if (!(count >= 1.0f && fabsf(size) < 1e9f)) return {0.0f, 0.0f, 0.0f, 0};
    const float step = size / count, first = low + (float)bin * size + 0.5f * step;
    if (ratio > 0 || count <= 4.0f) return {first, step, 1.0f / count, (int)count};
    // Samples off the map add nothing. Passing over them bounds the work by the map, however large the box.
    const float skipped = fminf(fmaxf(floorf((-1.0f - first) / step), 0.0f), count);
    const float left = fminf(count - skipped, ceilf((float)(cells + 1) / step) + 2.0f);
    return {first + skipped * step, step, 1.0f / count, (int)left};
}

// Two samples that are at most a cell apart touch three cells, not four.
struct Merged {
    int cell[3];
    float weight[3];
};

__device__ inline bool merge(Samples two, int cells, Merged& merged) {
    const Taps a = taps(two.first, cells), b = taps(two.first + two.step, cells);
    const bool same = b.low == a.low;
    merged = {
        {a.low, a.high, b.high},
        {a.low_weight + (same ? b.low_weight : 0.0f), a.high_weight + (same ? 0.0f : b.low_weight), b.high_weight},
    };
    return two.count == 2 && two.step <= 1.0f && (same || b.low == a.high);
}

extern "C" __global__ void roi_align(
    const Value* __restrict__ features, const float* __restrict__ boxes, const int* __restrict__ batch_index,
    Value* __restrict__ pooled, int count, int images, int channels, int height, int width, int rows, int columns,
    int ratio, float scale) {
    const unsigned bins = rows * columns, item = blockIdx.x * blockDim.x + threadIdx.x;
    const size_t box = item / bins;
    if (box >= (size_t)count) return;
    const int bin = item % bins, first = blockIdx.y * CHANNELS, plane = height * width, image = batch_index[box];
    const int own = channels - first < CHANNELS ? channels - first : CHANNELS;
    const float* corners = boxes + 4 * box;
    const Samples xs = samples(corners[0] * scale - 0.5f, corners[2] * scale - 0.5f, bin % columns, columns, ratio, width);
    const Samples ys = samples(corners[1] * scale - 0.5f, corners[3] * scale - 0.5f, bin / columns, rows, ratio, height);

    float sums[CHANNELS] = {};
    if (image >= 0 && image < images) {
        const Value* map = features + ((size_t)image * channels + first) * plane;
        Merged x, y;
        if (own == CHANNELS && xs.count == 2 && merge(xs, width, x) && merge(ys, height, y)) {
#pragma unroll
            for (int tap = 0; tap < 9; ++tap) {
                const Value* cell = map + y.cell[tap / 3] * width + x.cell[tap % 3];
                const float weight = y.weight[tap / 3] * x.weight[tap % 3];
#pragma unroll
                for (int c = 0; c < CHANNELS; ++c) sums[c] += weight * (float)cell[c * plane];
            }
        } else {
            for (int i = 0; i < ys.count; ++i) {
                const Taps v = taps(ys.first + (float)i * ys.step, height);
                for (int j = 0; j < xs.count; ++j) {
                    const Taps u = taps(xs.first + (float)j * xs.step, width);
                    const int above = v.low * width, below = v.high * width;
                    const float w0 = v.low_weight * u.low_weight, w1 = v.low_weight * u.high_weight;
                    const float w2 = v.high_weight * u.low_weight, w3 = v.high_weight * u.high_weight;
#pragma unroll
                    for (int c = 0; c < CHANNELS; ++c) {
                        // Past the last channel it reads that one again: a branch here would keep loads from overlapping.
                        const Value* cells = map + (c < own ? c : own - 1) * plane;
                        sums[c] += w0 * (float)cells[above + u.low] + w1 * (float)cells[above + u.high] +
                                   w2 * (float)cells[below + u.low] + w3 * (float)cells[below + u.high];
                    }
                }
            }
        }
    }
    Value* out = pooled + (box * channels + first) * bins + bin;
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c)
        if (c < own) out[c * bins] = Value(sums[c] * (xs.weight * ys.weight));
}
