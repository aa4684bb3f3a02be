// Writes a warp's 16 rows of a finished tile through TMA, whose box is 16 rows by 128 bytes.
#pragma once

#include <rooftile/gemm_config.cuh>
#include <rooftile/tma.cuh>

namespace rooftile {

// An epilogue's operation turns an accumulator into the value at (row, column) of C. It is also
// called past a ragged edge, where its result is dropped. A gated GEMM's takes two accumulators,
// the gate and the value. It may also have a `prefetch` and `addends`, as in fusion.cuh.
struct Scale {
  float factor = 1.f;

  __device__ float operator()(float accumulator, int, int) const { return accumulator * factor; }
};

// A thread's share of one box, in the output's type.
struct Box {
  uint32_t words[16];
};

// A `Target` other than a map stores each box by itself, with a `store_box` that the whole warp
// calls.
template <GemmConfig C, typename Operation = Scale, typename Target = TensorMap>
struct Epilogue {
  using Layout = GemmLayout<C>;
  static constexpr bool HAS_OPTIONAL_BIAS = requires { requires Operation::HAS_OPTIONAL_BIAS; };
  static constexpr bool USES_TMA = std::is_same_v<Target, TensorMap>;

  const Target& c;
  // Among the consumers' warps.
  int warp;
  Operation operation = {};

  __device__ void prefetch_descriptors() const {
    if constexpr (USES_TMA) prefetch(c);
  }

  __device__ void prefetch_operands(Layout::Tile tile) const {
    if constexpr (requires { operation.prefetch(0, 0, 0); })
      operation.prefetch(tile.row + 16 * warp, tile.column, C.tile_n);
  }

  // Whether there is a step::OptionalBias, and it was given a bias.
  __device__ bool has_bias() const {
    if constexpr (HAS_OPTIONAL_BIAS)
      return operation.has_bias();
    else
      return false;
  }

  // It must come before `pack`.
  template <typename T, int Count>
  __device__ void add_bias(T (&accumulators)[Count], Layout::Tile tile) const {
    if constexpr (HAS_OPTIONAL_BIAS) {
      if (!has_bias()) return;
      const int column = tile.column + threadIdx.x % 4 * 2;
#pragma unroll
      for (int i = 0; i < Count; ++i)
        accumulators[i] += operation.bias_at(column + i / 4 * 8 + i % 2);
    }
  }

  __device__ uint32_t buffer(int box) const {
    return dynamic_shared() + Layout::STAGING_OFFSET + (2 * warp + box % 2) * Layout::BOX_BYTES;
  }

  template <typename T, int Count>
  __device__ Box pack(const T (&accumulators)[Count], Layout::Tile tile, int box) const {
    const int row = tile.row + 16 * warp + threadIdx.x % 32 / 4;
    const int column = tile.column / Layout::SPREAD + threadIdx.x % 4 * 2;
    constexpr bool ADDS = requires { operation.addends(0, 0); };
    // By the half of the box's rows, and then of its columns.
    [[maybe_unused]] Packed<ElementOf<C.output>, 8> addends[2][2];
    if constexpr (ADDS)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        addends[i / 2][i % 2] =
            operation.addends(row + i / 2 * 8, tile.column + Layout::box_column(box) + i % 2 * 32);
    const auto value = [&](int i)->std::conditional_t<C.output == Output::S32, int, float> {
      const int r = row + i % 4 / 2 * 8;
      const int c = column + i / 4 * 8 + i % 2;
      [[maybe_unused]] const int eight = i / 4 - Layout::box_column(box) / 8;
      // A thread has one accumulator for every two columns.
      constexpr int GATES = C.gate_group / 2;
      [[maybe_unused]] const int gate = i / GATES * GATES + i;
      if constexpr (ADDS)
        return operation.add(accumulators[i],
                             addends[i % 4 / 2][eight / 4].number(eight % 4 * 2 + i % 2), r, c);
      else if constexpr (C.gated)
        return operation(accumulators[gate], accumulators[gate + GATES], r, c);
      else
        return operation(accumulators[i], r, c);
    };
    Box packed;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int first = Layout::box_column(box) / 2;
      const int pair = first + 2 * i;
      if constexpr (C.output == Output::F32) {
        // Opaque, or the compiler retypes the accumulators as integers, and the moves serialise
        // wgmma.
        asm volatile("mov.b32 %0, %1;" : "=r"(packed.words[i]) : "f"(value(first + i)));
      } else if constexpr (C.output == Output::S32) {
        asm volatile("mov.b32 %0, %1;" : "=r"(packed.words[i]) : "r"(value(first + i)));
      } else if constexpr (C.output == Output::BF16) {
        packed.words[i] = __builtin_bit_cast(
            uint32_t, __nv_bfloat162_raw(__floats2bfloat162_rn(value(pair), value(pair + 1))));
      } else {
        packed.words[i] = __builtin_bit_cast(
            uint32_t, __half2_raw(__floats2half2_rn(value(pair), value(pair + 1))));
      }
    }
    return packed;
  }

  // Waits until TMA reads no more than the warp's `Pending` newest boxes.
  template <int Pending>
  __device__ static void await_reads() {
    if (threadIdx.x % 32 == 0) tma_store_wait<Pending>();
    __syncwarp();
  }

  // Rows are swizzled as TMA expects: a row's 16-byte chunk number is XORed with the row's.
  __device__ static void write(const Box& values, uint32_t to) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if constexpr (bytes_of(C.output) == 4) {
        // Odd rows take their columns in another order, or pairs of rows would share banks.
        const int row = lane / 4;
        const int odd = row % 2;
        const uint32_t address =
            to + row * 128 + ((2 * (j ^ 2 * odd) + lane % 4 / 2) ^ row) * 16 + lane % 2 * 8;
        const auto word = [&](int i) {
          return odd ? values.words[4 * (j ^ 2) + i] : values.words[4 * j + i];
        };
        store_shared(address, word(0), word(1));
        store_shared(address + 8 * 128, word(2), word(3));
      } else {
        stmatrix_x4(to + lane % 16 * 128 + ((2 * j + lane / 16) ^ lane % 8) * 16,
                    values.words + 4 * j);
      }
    }
  }

  // With `adds`, the box is added to what C holds.
  __device__ void send(uint32_t from, Layout::Tile tile, int box, bool adds = false) const {
    if (USES_TMA) fence_async_shared();
    __syncwarp();
    if constexpr (!USES_TMA) {
      c.store_box(from, tile.batch(), tile.row + 16 * warp, tile.column + Layout::box_column(box));
    } else if (threadIdx.x % 32 == 0) {
      const int row = tile.row + 16 * warp;
      const int column = tile.column / Layout::SPREAD + Layout::box_column(box);
      const auto send_to = [&](const auto& at) {
        if (adds)
          tma_add(c, at, from);
        else
          tma_store(c, at, from);
      };
      const int in_batch[] = {tile.batch(), row, column};
      const int in_matrix[] = {row, column};
      if (C.batched)
        send_to(in_batch);
      else
        send_to(in_matrix);
    }
  }

  __device__ void store(const Box& values, Layout::Tile tile, int box, bool adds = false) const {
    await_reads<1>();
    write(values, buffer(box));
    send(buffer(box), tile, box, adds);
  }

  template <typename T, int Count>
  __device__ void store_all(const T (&accumulators)[Count], Layout::Tile tile,
                            bool adds = false) const {
    constexpr int boxes = (2 * Count / Layout::SPREAD - 1) / Layout::BOX_N + 1;
    // After an odd number of boxes, the newest is in the buffer that the first will use.
    if (Layout::BOXES % 2 || boxes % 2) await_reads<0>();
#pragma unroll
    for (int box = 0; box < boxes; ++box) store(pack(accumulators, tile, box), tile, box, adds);
  }

  // Shared memory must outlive the last store's read of it.
  __device__ static void close() { tma_store_wait<0>(); }
};

}  // namespace rooftile
