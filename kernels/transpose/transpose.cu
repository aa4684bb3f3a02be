// Transposes a batch of matrices.
//
// A thread loads a square of WIDTH vectors and transposes it in registers. It takes SQUARES of
// them, so that enough bytes are in flight. A block has DOWN x ACROSS threads. They load with their
// lanes across and store with their lanes down, so the squares change hands in shared memory.
//
// L2 is slow to take half a sector. So with SKEW, for output rows that start inside one, a block
// also loads the squares just above its tile, and stores such a row from there.

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;
using Line = Packed<ELEMENT, WIDTH>;

// Strides count elements.
template <typename T>
struct Matrices {
  T* first;
  int64_t batch_stride;
  int64_t pitch;
  ROOFTILE_MEMBERS(first, batch_stride, pitch)
};

// Blocks go down the columns of a band of tiles, so that both arrays meet DRAM in long runs.
struct Params {
  Matrices<const ELEMENT> x;
  Matrices<ELEMENT> out;
  // Of x, in squares.
  int rows;
  int columns;
  unsigned tiles_down_band;
  unsigned tiles_across;
  unsigned bands;
  ROOFTILE_MEMBERS(x, out, rows, columns, tiles_down_band, tiles_across, bands)
};

extern "C" __global__ void __launch_bounds__((DOWN + SKEW) * ACROSS)
    transpose(const __grid_constant__ Params params) {
  // The padding puts the lanes of a store in different banks.
  __shared__ Vector<ELEMENT, WIDTH> transposed[SQUARES][WIDTH][ACROSS][DOWN + 1];
  // A convolution that follows can then start up meanwhile.
  rooftile::grid_launch_dependents();

  // A strip is one column of tiles in one band.
  const unsigned strip = blockIdx.x / params.tiles_down_band;
  const unsigned batch = strip / params.tiles_across / params.bands;
  const unsigned band = strip / params.tiles_across % params.bands;
  const int64_t top = (band * params.tiles_down_band + blockIdx.x % params.tiles_down_band) * DOWN;
  const int64_t left = strip % params.tiles_across * ACROSS * SQUARES;
  const auto is_inside = [&](int row, int column, int square) {
    return uint64_t(top + row) < params.rows && left + column + square * ACROSS < params.columns;
  };

  const int load_row = threadIdx.x / ACROSS - SKEW;
  const int load_column = threadIdx.x % ACROSS;
  const int64_t x_offset = ((top + load_row) * params.x.pitch + left + load_column) * WIDTH;
  const ELEMENT* x = params.x.first + (batch * params.x.batch_stride + x_offset);
  Line squares[SQUARES][WIDTH];
#pragma unroll
  for (int s = 0; s < SQUARES; ++s)
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      if (is_inside(load_row, load_column, s))
        squares[s][i] = Line::load(x + i * params.x.pitch + s * ACROSS * WIDTH);

#pragma unroll
  for (int s = 0; s < SQUARES; ++s)
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
      Vector<ELEMENT, WIDTH> line;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) line.at[i] = squares[s][i][j];
      transposed[s][j][load_column][load_row + SKEW] = line;
    }
  __syncthreads();

  const int store_row = threadIdx.x % DOWN;
  const int store_column = threadIdx.x / DOWN;
  if (store_column >= ACROSS) return;
  const int64_t out_offset = ((left + store_column) * params.out.pitch + top) * WIDTH;
  ELEMENT* out = params.out.first + (batch * params.out.batch_stride + out_offset);
#pragma unroll
  for (int s = 0; s < SQUARES; ++s)
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
      ELEMENT* first = out + (s * ACROSS * WIDTH + j) * params.out.pitch;
      const int starts_inside_sector = SKEW & reinterpret_cast<uintptr_t>(first) / 16;
      const int row = store_row - starts_inside_sector;
      if (is_inside(row, store_column, s))
        store_vector(first + row * WIDTH, transposed[s][j][store_column][row + SKEW]);
    }
}
ROOFTILE_EXPORT_PARAMS(transpose);
