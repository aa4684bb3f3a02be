// CUB's ways to scan many short segments, behind the C interface of cub.cu: its scan by key, and
// its warp scan.

#include <cub/device/device_scan.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/iterator>

#include "cub_entry.cuh"

// Computed, not stored, so that CUB reads no more memory than the other contestants do.
template <typename Index>
struct SegmentOf {
  Index length;

  __host__ __device__ Index operator()(Index element) const { return element / length; }
};

template <typename T>
static int by_key(void* workspace, size_t& bytes, const T* x, T* out, int64_t segments,
                  int64_t length, cudaStream_t stream) {
  const auto keys = cuda::transform_iterator(cuda::counting_iterator<uint32_t>(0),
                                             SegmentOf<uint32_t>{uint32_t(length)});
  return cub::DeviceScan::InclusiveSumByKey(
      workspace, bytes, keys, cuda::transform_iterator(x, Widen{}), out,
      uint32_t(segments * length), cuda::std::equal_to<>{}, stream);
}

ENTRY(by_key_scan_f16, half, half) {
  return by_key(workspace, bytes, x, out, segments, length, stream);
}

ENTRY(by_key_scan_f32, float, float) {
  return by_key(workspace, bytes, x, out, segments, length, stream);
}

constexpr int THREADS = 256;

// `Lanes` lanes take a segment, 16 bytes each at a time.
template <typename T, int Lanes>
__global__ void __launch_bounds__(THREADS)
    warp_scan(const T* x, T* out, int64_t segments, int64_t length) {
  constexpr int SIZE = 16 / sizeof(T);
  struct alignas(16) Items {
    T at[SIZE];
  };
  using Scan = cub::WarpScan<float, Lanes>;
  __shared__ typename Scan::TempStorage storage[THREADS / Lanes];
  const int64_t segment = (int64_t(blockIdx.x) * THREADS + threadIdx.x) / Lanes;
  if (segment >= segments) return;
  float carry = 0;
  for (int64_t first = 0; first < length; first += Lanes * SIZE) {
    const int64_t place = first + threadIdx.x % Lanes * SIZE, at = segment * length + place;
    Items items = place < length ? *reinterpret_cast<const Items*>(x + at) : Items{};
    float sums[SIZE], before, total;
#pragma unroll
    for (int i = 0; i < SIZE; ++i) sums[i] = float(items.at[i]) + (i ? sums[i - 1] : -0.f);
    Scan(storage[threadIdx.x / Lanes])
        .ExclusiveScan(sums[SIZE - 1], before, 0.f, cuda::std::plus<>{}, total);
#pragma unroll
    for (int i = 0; i < SIZE; ++i) items.at[i] = T(carry + before + sums[i]);
    if (place < length) *reinterpret_cast<Items*>(out + at) = items;
    carry += total;
  }
}

template <typename T, int Lanes = 32>
static int by_warp(void* workspace, size_t& bytes, const T* x, T* out, int64_t segments,
                   int64_t length, cudaStream_t stream) {
  if (!workspace) return bytes = 0;
  if constexpr (Lanes > 1)
    if (length * sizeof(T) <= 8 * Lanes)
      return by_warp<T, Lanes / 2>(workspace, bytes, x, out, segments, length, stream);
  warp_scan<T, Lanes><<<(segments * Lanes + THREADS - 1) / THREADS, THREADS, 0, stream>>>(
      x, out, segments, length);
  return cudaGetLastError();
}

ENTRY(warp_scan_f16, half, half) {
  return by_warp(workspace, bytes, x, out, segments, length, stream);
}

ENTRY(warp_scan_f32, float, float) {
  return by_warp(workspace, bytes, x, out, segments, length, stream);
}
