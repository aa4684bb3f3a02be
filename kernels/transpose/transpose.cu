// Transposes a batch of matrices.
//
// A thread loads a square of WIDTH vectors and transposes it in registers. It takes SQUARES of
// them, so that enough bytes are in flight. A block has DOWN x ACROSS threads. They load with their
// lanes across and store with their lanes down, so the squares change hands in shared memory.
//
// L2 is slow to take half a sector. So with SKEW, for output rows that start inside one, a block
// also loads the squares just above its tile, and stores such a row from there.

#include <rooftile/element.cuh>

using namespace rooftile;
using Line = Packed<ELEMENT, WIDTH>;

// `rows` and `columns` count squares, and strides count elements. Tiles go down the columns of
// bands that are `band` tiles tall, so that both arrays meet DRAM in long runs.
extern "C" __global__ void __launch_bounds__((DOWN + SKEW) * ACROSS)
    transpose(const ELEMENT* x, int64_t x_batch, int64_t x_pitch, ELEMENT* out, int64_t out_batch,
              int64_t out_pitch, int rows, int columns, unsigned band, unsigned across,
              unsigned bands) {
  // The padding puts the lanes of a store in different banks.
  __shared__ Vector<ELEMENT, WIDTH> turned[SQUARES][WIDTH][ACROSS][DOWN + 1];
  const unsigned strip = blockIdx.x / band, batch = strip / across / bands;
  const int64_t top = (strip / across % bands * band + blockIdx.x % band) * DOWN,
                left = strip % across * ACROSS * SQUARES;
  int row = threadIdx.x / ACROSS - SKEW, column = threadIdx.x % ACROSS;
  const auto is_inside = [&](int s, int row) {
    return uint64_t(top + row) < rows && left + column + s * ACROSS < columns;
  };
  x += batch * x_batch + ((top + row) * x_pitch + left + column) * WIDTH;
  Line squares[SQUARES][WIDTH];
#pragma unroll
  for (int s = 0; s < SQUARES; ++s)
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      if (is_inside(s, row)) squares[s][i] = Line::load(x + i * x_pitch + s * ACROSS * WIDTH);
#pragma unroll
  for (int s = 0; s < SQUARES; ++s)
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
      Vector<ELEMENT, WIDTH> line;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) line.at[i] = squares[s][i][j];
      turned[s][j][column][row + SKEW] = line;
    }
  __syncthreads();
  row = threadIdx.x % DOWN, column = threadIdx.x / DOWN;
  if (column >= ACROSS) return;
  out += batch * out_batch + ((left + column) * out_pitch + top) * WIDTH;
#pragma unroll
  for (int s = 0; s < SQUARES; ++s)
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
      ELEMENT* first = out + (s * ACROSS * WIDTH + j) * out_pitch;
      const int own = row - int(SKEW & reinterpret_cast<uintptr_t>(first) / 16);
      if (is_inside(s, own)) store_vector(first + own * WIDTH, turned[s][j][column][own + SKEW]);
    }
}
