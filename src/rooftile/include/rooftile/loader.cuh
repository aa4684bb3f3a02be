// The producer's side of the mainloop. Another operation, such as a convolution, brings a loader of
// its own with the same two members.
#pragma once

#include <rooftile/cluster_shape.cuh>
#include <rooftile/gemm_config.cuh>
#include <rooftile/tma.cuh>

namespace rooftile {

// An operand loads the box at (row, column) of one matrix of a batch, to this block or to several.
struct Matrix {
  const TensorMap& map;

  __device__ void load(uint32_t to, int, int row, int column, uint32_t barrier) const {
    tma_load(to, map, row, column, barrier);
  }
  __device__ void multicast(uint32_t to, int, int row, int column, uint32_t barrier,
                            uint16_t blocks) const {
    tma_multicast(to, map, row, column, barrier, blocks);
  }
};

// The map's first axis is the batch's. It has an extent of one if the whole batch shares the
// matrix.
struct MatrixBatch {
  const TensorMap& map;
  bool shared;

  __device__ void load(uint32_t to, int batch, int row, int column, uint32_t barrier) const {
    tma_load(to, map, {shared ? 0 : batch, row, column}, barrier);
  }
  __device__ void multicast(uint32_t to, int batch, int row, int column, uint32_t barrier,
                            uint16_t blocks) const {
    tma_multicast(to, map, {shared ? 0 : batch, row, column}, barrier, blocks);
  }
};

// The gates' N rows and then the values' N, which the map interleaves: it is N / GATE_GROUP x 2 x
// GATE_GROUP x K.
struct GatesAndValues {
  const TensorMap& map;

  __device__ void load(uint32_t to, int, int row, int column, uint32_t barrier) const {
    tma_load(to, map, {row / (2 * GATE_GROUP), 0, 0, column}, barrier);
  }
  __device__ void multicast(uint32_t to, int, int row, int column, uint32_t barrier,
                            uint16_t blocks) const {
    tma_multicast(to, map, {row / (2 * GATE_GROUP), 0, 0, column}, barrier, blocks);
  }
};

// Loads nothing from past an operand's last line. TMA would fill that with zeros, which takes
// several times as long as a load. The rest of the tile holds anything, so this suits only lines of
// M or N, whose accumulators are dropped. `edge` is `map` with only the rows that its last box has.
//
// A box that is wholly outside loads the last one again, since ptxas 13.3 can lose a coordinate of
// a TMA instruction that has a condition.
template <typename Operand, int Extent, int Box, SmemMajor major>
struct Clipped {
  static constexpr bool BY_ROWS = major == SmemMajor::K;
  static constexpr unsigned STEP = BY_ROWS ? Box : 64;

  const TensorMap& map;
  const TensorMap& edge;
  int lines;
  bool shared;

  // Of the tile from line `first` on.
  __device__ int bytes(int first) const {
    int rows = Extent;
#pragma unroll
    for (int box = 0; BY_ROWS && box < Extent; box += Box)
      if (first + box >= last()) rows -= last() + Box - lines;
    return 128 * rows;
  }
  __device__ void load(uint32_t to, int batch, int row, int column, uint32_t barrier) const {
    const Operand operand = clip(row, column);
    operand.load(to, batch, row, column, barrier);
  }
  __device__ void multicast(uint32_t to, int batch, int row, int column, uint32_t barrier,
                            uint16_t blocks) const {
    const Operand operand = clip(row, column);
    operand.multicast(to, batch, row, column, barrier, blocks);
  }

  __device__ int last() const { return (lines - 1u) / STEP * STEP; }
  __device__ Operand clip(int& row, int& column) const {
    int& line = BY_ROWS ? row : column;
    line = min(line, last());
    return on(BY_ROWS && line == last() ? edge : map);
  }
  __device__ Operand on(const TensorMap& chosen) const {
    if constexpr (std::is_same_v<Operand, MatrixBatch>)
      return {chosen, shared};
    else
      return {chosen};
  }
};

// `Count` K-major matrices with the same K, as if each one's rows followed the last one's. `map` is
// the first's, `later` are the others', and `edge` is the last's. `seams` are the rows at which the
// later ones start, which must be multiples of Box.
template <typename Operand, int Extent, int Box, int Count>
struct Joined : Clipped<Operand, Extent, Box, SmemMajor::K> {
  const TensorMap* later;
  const int* seams;

  __device__ void load(uint32_t to, int batch, int row, int column, uint32_t barrier) const {
    const Operand operand = piece(row);
    operand.load(to, batch, row, column, barrier);
  }
  __device__ void multicast(uint32_t to, int batch, int row, int column, uint32_t barrier,
                            uint16_t blocks) const {
    const Operand operand = piece(row);
    operand.multicast(to, batch, row, column, barrier, blocks);
  }

  // The matrix that has this row, which becomes a row of that one.
  __device__ Operand piece(int& row) const {
    row = min(row, this->last());
    const TensorMap* chosen = &this->map;
    int start = 0;
#pragma unroll
    for (int i = 0; i < Count - 1; ++i)
      if (row >= seams[i]) {
        chosen = later + i;
        start = seams[i];
      }
    if (row == this->last()) chosen = &this->edge;
    row -= start;
    return this->on(*chosen);
  }
};

// A gated B whose gates and values are two K-major matrices. No one map can interleave those, so
// each `Group` of rows is a box of its own, and the groups are large to keep the boxes few. `map`
// and `edge` are the gates', and `lines` counts the rows of both.
template <int Extent, int Box, int Group>
struct GatesAndValuesApart {
  using Half = Clipped<Matrix, Extent / 2, Group, SmemMajor::K>;
  static_assert(Box % Group == 0 && Group % 8 == 0, "a box must start a swizzle pattern");

  const TensorMap& map;
  const TensorMap& edge;
  int lines;
  const TensorMap& value_map;
  const TensorMap& value_edge;

  __device__ int bytes(int first) const { return 2 * half(false).bytes(unsigned(first) / 2); }
  __device__ void load(uint32_t to, int, int row, int column, uint32_t barrier) const {
    each_group(row, [&](const Half& from, int offset, int own_row) {
      from.load(to + offset, 0, own_row, column, barrier);
    });
  }
  __device__ void multicast(uint32_t to, int, int row, int column, uint32_t barrier,
                            uint16_t blocks) const {
    each_group(row, [&](const Half& from, int offset, int own_row) {
      from.multicast(to + offset, 0, own_row, column, barrier, blocks);
    });
  }

  __device__ Half half(bool is_values) const {
    return {is_values ? value_map : map, is_values ? value_edge : edge, lines >> 1, false};
  }

  // Gives `load` each group's matrix, its offset in the box, and its first row in that matrix.
  __device__ void each_group(unsigned row, auto load) const {
#pragma unroll
    for (int i = 0; i < Box / Group; ++i) {
      const bool is_values = Box == Group ? row / Group % 2 : i % 2;
      const int own_row = (row / (2 * Group) + i / 2) * Group;
      load(half(is_values), i * Group * 128, own_row);
    }
  }
};

// Loads two matrices through TMA, which pads ragged edges with zeros but needs rows that start at
// multiples of 16 bytes. In a cluster, each block loads half of B's tile and multicasts it.
//
// A K-major operand's box is (rows, TILE_K), where B's rows are tile_n / cluster. An MN-major one's
// is (TILE_K, 64), or (TILE_K / 2, 64) for a B whose panels do not divide among the cluster.
template <GemmConfig C, typename OperandA = Matrix, typename OperandB = Matrix>
struct MatrixLoader {
  using Layout = GemmLayout<C>;
  using A = Layout::A;
  using B = Layout::B;

  OperandA a;
  OperandB b;

  static constexpr bool IS_CLIPPED = requires { &OperandA::bytes; };

  __device__ void prefetch_descriptors() const {
    prefetch(a.map);
    prefetch(b.map);
    if constexpr (IS_CLIPPED) {
      prefetch(a.edge);
      prefetch(b.edge);
    }
    prefetch_values(a);
    prefetch_values(b);
  }

  // One thread calls this. It waits for the stage, starts its loads and advances.
  __device__ void load(Layout::Stages& pipeline, Layout::Tile tile, int k_tile) const {
    acquire(pipeline, tile);
    load_a(pipeline, tile, k_tile);
    load_b(pipeline, tile, k_tile);
    pipeline.advance();
  }

  // The same in two passes over the same stages: the constant operand, and later the other.
  __device__ void load_constant(Layout::Stages& pipeline, Layout::Tile tile, int k_tile) const {
    acquire(pipeline, tile);
    if (C.constant == Constant::A)
      load_a(pipeline, tile, k_tile);
    else
      load_b(pipeline, tile, k_tile);
    pipeline.advance();
  }

  __device__ void load_other(Layout::Stages& pipeline, Layout::Tile tile, int k_tile) const {
    if (C.constant == Constant::A)
      load_b(pipeline, tile, k_tile);
    else
      load_a(pipeline, tile, k_tile);
    pipeline.advance();
  }

  // The same where a cluster's blocks take turns to load the operands that they have in common.
  __device__ void load(Layout::Stages& pipeline, Layout::Tile tile, int k_tile, Sharers of_a,
                       Sharers of_b) const {
    const auto loader = [&](const auto& operand, uint32_t first, Sharers sharers) {
      return [&, first, sharers](int offset, int row, int column) {
        if (sharers.count == 1)
          operand.load(first + offset, tile.batch(), row, column, pipeline.full());
        else if (sharers.has_turn(k_tile))
          operand.multicast(first + offset, tile.batch(), row, column, pipeline.full(),
                            sharers.blocks);
      };
    };
    const int k = k_tile * Layout::TILE_K;
    acquire(pipeline, tile);
    each_box<A, C.a_major>(tile.row, k, loader(a, pipeline.buffer(), of_a));
    each_box<B, C.b_major>(tile.column, k, loader(b, pipeline.buffer() + Layout::B_OFFSET, of_b));
    pipeline.advance();
  }

 private:
  __device__ static void prefetch_values(const auto& operand) {
    if constexpr (requires { operand.value_map; }) {
      prefetch(operand.value_map);
      prefetch(operand.value_edge);
    }
  }

  __device__ void load_a(const Layout::Stages& pipeline, Layout::Tile tile, int k_tile) const {
    const int k = k_tile * Layout::TILE_K;
    if (C.a_major == SmemMajor::K) {
      a.load(pipeline.buffer(), tile.batch(), tile.row, k, pipeline.full());
    } else {
#pragma unroll
      for (int panel = 0; panel < A::PANELS; ++panel)
        a.load(pipeline.buffer() + panel * A::PANEL_BYTES, tile.batch(), k,
               tile.row + A::PANEL * panel, pipeline.full());
    }
  }

  __device__ void load_b(const Layout::Stages& pipeline, Layout::Tile tile, int k_tile) const {
    const int rank = blockIdx.x % C.cluster;
    const int k = k_tile * Layout::TILE_K;
    const auto load_box = [&](int offset, int row, int column) {
      const uint32_t to = pipeline.buffer() + Layout::B_OFFSET + offset;
      if (C.cluster == 1) return b.load(to, tile.batch(), row, column, pipeline.full());
      b.multicast(to, tile.batch(), row, column, pipeline.full(), tile.shares_b ? 0b11 : 1 << rank);
    };
    int half = tile.shares_b ? rank : 0;
#pragma unroll 1
    do {
      if (C.b_major == SmemMajor::K) {
        load_box(half * (B::BYTES / C.cluster), tile.column + half * (C.tile_n / C.cluster), k);
      } else if (B::PANELS % C.cluster == 0) {
#pragma unroll
        for (int own = 0; own < B::PANELS / C.cluster; ++own) {
          const int panel = half * (B::PANELS / C.cluster) + own;
          load_box(panel * B::PANEL_BYTES, k, tile.column + B::PANEL * panel);
        }
      } else {
#pragma unroll
        for (int panel = 0; panel < B::PANELS; ++panel)
          load_box(panel * B::PANEL_BYTES + half * (B::PANEL_BYTES / 2),
                   k + half * (Layout::TILE_K / 2), tile.column + B::PANEL * panel);
      }
    } while (!tile.shares_b && ++half < C.cluster);
  }

  __device__ void acquire(const Layout::Stages& pipeline, Layout::Tile tile) const {
    if constexpr (IS_CLIPPED)
      pipeline.producer_acquire(a.bytes(tile.row) + b.bytes(tile.column));
    else
      pipeline.producer_acquire();
  }

  // Gives `load` each box's offset in the tile, and its row and column in the stored matrix.
  template <typename Tile, SmemMajor major>
  __device__ static void each_box(int line, int k, auto load) {
    if constexpr (major == SmemMajor::K) {
      load(0, line, k);
    } else {
#pragma unroll
      for (int panel = 0; panel < Tile::PANELS; ++panel)
        load(panel * Tile::PANEL_BYTES, k, line + Tile::PANEL * panel);
    }
  }
};

// The producer's warp calls this before it waits for the kernel ahead. `count` K tiles must fit in
// the pipeline, since none is multiplied until the other operand has come.
__device__ void load_constant_tiles(const auto& loader, auto pipeline, const auto& tile, int first,
                                    int count) {
  if (elect_one())
#pragma unroll 1
    for (int i = 0; i < count; ++i) loader.load_constant(pipeline, tile, first + i);
  __syncwarp();
}

}  // namespace rooftile
