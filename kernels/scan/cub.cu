// CUB's device-wide and segmented scans and reductions.

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_segmented_scan.cuh>
#include <cuda/iterator>

#include "cub_entry.cuh"

struct AddInFloat {
  template <typename A, typename B>
  __host__ __device__ float operator()(A a, B b) const {
    return float(a) + float(b);
  }
};

// Computed, not stored, so that CUB reads no more memory than the other contestants do.
static auto offsets(int64_t first, int64_t length) {
  return cuda::strided_iterator(cuda::counting_iterator<int64_t>(first), length);
}

ENTRY(segmented_scan_f16, half, half) {
  return cub::DeviceSegmentedScan::InclusiveSegmentedScanInit(
      workspace, bytes, x, out, offsets(0, length), offsets(length, length), segments, AddInFloat{},
      0.f, stream);
}

ENTRY(segmented_scan_f32, float, float) {
  return cub::DeviceSegmentedScan::InclusiveSegmentedSum(
      workspace, bytes, x, out, offsets(0, length), offsets(length, length), segments, stream);
}

ENTRY(whole_scan_f16, half, half) {
  return cub::DeviceScan::InclusiveScanInit(workspace, bytes, x, out, AddInFloat{}, 0.f, length,
                                            stream);
}

// A plain sum of floats gets CUB's tuned policy, which the custom operator above does not.
ENTRY(widened_whole_scan_f16, half, half) {
  return cub::DeviceScan::InclusiveSum(workspace, bytes, cuda::transform_iterator(x, Widen{}), out,
                                       length, stream);
}

ENTRY(whole_scan_f32, float, float) {
  return cub::DeviceScan::InclusiveSum(workspace, bytes, x, out, length, stream);
}

ENTRY(segmented_reduce_f16, half, float) {
  // The form for segments of one size is the faster, but takes that size in 32 bits.
  if (length > INT32_MAX)
    return cub::DeviceSegmentedReduce::Reduce(workspace, bytes, x, out, segments,
                                              offsets(0, length), offsets(length, length),
                                              AddInFloat{}, 0.f, stream);
  return cub::DeviceSegmentedReduce::Reduce(workspace, bytes, x, out, segments, int(length),
                                            AddInFloat{}, 0.f, stream);
}

ENTRY(whole_reduce_f16, half, float) {
  return cub::DeviceReduce::Reduce(workspace, bytes, x, out, length, AddInFloat{}, 0.f, stream);
}
