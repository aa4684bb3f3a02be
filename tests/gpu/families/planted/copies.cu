// Right copies, each with one reason to be slow. A block of 1024 threads is a square of 32 x 32.

#include <cstdint>

extern "C" __global__ void uncoalesced(const uint32_t* x, uint32_t* out, int64_t words) {
  const int64_t index = blockIdx.x * 1024ll + threadIdx.x % 32 * 32 + threadIdx.x / 32;
  if (index < words) out[index] = x[index];
}

extern "C" __global__ void bank_conflicts(const uint32_t* x, uint32_t* out, int64_t words) {
  __shared__ uint32_t square[32][32];
  volatile uint32_t& own = square[threadIdx.x % 32][threadIdx.x / 32];
  const int64_t index = blockIdx.x * 1024ll + threadIdx.x;
  if (index < words) own = x[index], out[index] = own;
}

extern "C" __global__ void too_few_blocks(const uint32_t* x, uint32_t* out, int64_t words) {
  for (int64_t index = blockIdx.x * 1024 + threadIdx.x; index < words; index += gridDim.x * 1024)
    out[index] = x[index];
}
