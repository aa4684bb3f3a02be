// Carries the state through a sequence's chunks, or its gradient back through them.
//
// The state's columns are independent. A consumer warpgroup keeps 64 of them in its FP32
// accumulators, transposed, so that each GEMM's result is the next one's A and never leaves the
// registers. Shared memory holds only what the producer loads, which waits for no state.
//
// A long sequence is cut into pieces. A piece maps its first state to its last as S -> M S + B. The
// SUMMARY pass finds B by starting from zero, and M by starting from the identity with no values.
// join.cu turns those into each piece's first state, and the next pass runs all pieces at once.
//
// A sweep that is not cut and that leaves half of the SMs idle waits for each record alone, and not
// for the launch before it. So it runs beside prepare.cu, and beside the other direction's sweep.
//
// A NaN or an overflow stays in the state to the end of its piece. In the forward pass, a warp
// that finds one there takes its columns through the piece again by the recurrence. The backward
// pass has redo_gradients.cu for that.
#include "chunks.cuh"
#include "recurrence.cuh"
#include "short_rows.cuh"
#include "states.cuh"

enum class Pass { OUTPUTS, SUMMARY, SAVE };

constexpr Direction DIRECTION = Direction::SWEEP_DIRECTION;
constexpr Pass PASS = Pass::SWEEP_PASS;
constexpr bool USES_QUERIES = DIRECTION == REVERSE || PASS == Pass::OUTPUTS;
constexpr int MOST_CONSUMERS = 2;

struct SweepParams {
  TensorMap q;
  TensorMap k;
  // V, or in reverse dO.
  TensorMap values;
  Records records;
  Sequences sequences;
  Heads<Element> out;
  States first_state;
  States last_state;
  // (sequence, head, piece, 2, HEAD_DIM, HEAD_DIM): B and then M transposed, for all pieces but the
  // last.
  float* summaries;
  int pieces;
  int group;
  Inputs inputs;
  ROOFTILE_MEMBERS(q, k, values, records, sequences, out, first_state, last_state, summaries,
                   pieces, group, inputs)
};

// Offsets in a stage. The tiles of tokens come first, side by side.
struct Stage {
  static constexpr int KEYS = 0;
  static constexpr int VALUES = TILE_BYTES;
  static constexpr int QUERIES = 2 * TILE_BYTES;
  static constexpr int INVERSE = (USES_QUERIES ? 3 : 2) * TILE_BYTES;
  static constexpr int MIXING = INVERSE + PANEL_BYTES;
  static constexpr int FACTORS = INVERSE + (USES_QUERIES ? 2 : 1) * PANEL_BYTES;
  static constexpr int BYTES = FACTORS + sizeof(Factors);
};

constexpr int STAGING_BYTES = MOST_CONSUMERS * PANEL_BYTES;
constexpr int STAGES = (SHARED_BYTES - STAGING_BYTES) / (Stage::BYTES + 16);
using Stages = Pipeline<PipelineConfig{.stages = STAGES,
                                       .stage_bytes = Stage::BYTES,
                                       .barrier_offset = STAGING_BYTES + STAGES * Stage::BYTES,
                                       .stage_offset = STAGING_BYTES}>;

// 64 of the state's columns by a chunk's tokens.
using Tokens = AccumulatorFragment<CHUNK>;

// What a block does. Pieces and steps count in the direction of the sweep.
struct Work {
  Sequence sequence;
  int sequence_index;
  int head;
  int piece;
  int first_step;
  int end_step;
  int consumers;
  int first_panel;
  bool finds_transition;

  __device__ explicit Work(const SweepParams& params) {
    consumers = blockDim.x / WARPGROUP - 1;
    const int blocks_per_state = (PASS == Pass::SUMMARY ? 2 : 1) * HEAD_PANELS / consumers;
    const int pieces_run = params.pieces - (PASS == Pass::SUMMARY);
    const int panel = blockIdx.x % blocks_per_state * consumers;
    first_panel = panel % HEAD_PANELS;
    finds_transition = PASS == Pass::SUMMARY && panel >= HEAD_PANELS;

    const int heads = params.records.heads;
    const int index = blockIdx.x / blocks_per_state;
    sequence_index = index / heads / pieces_run;
    head = index % heads;
    piece = index / heads % pieces_run;
    sequence = params.sequences[sequence_index];
    // The plan keeps these products within 32 bits.
    first_step = sequence.chunks() * piece / params.pieces;
    end_step = sequence.chunks() * (piece + 1) / params.pieces;
  }

  __device__ Chunk chunk(int step) const {
    return sequence.chunk(DIRECTION == FORWARD ? step : sequence.chunks() - 1 - step);
  }

  __device__ float* summary(const SweepParams& params, int of_piece) const {
    const int64_t state_index = int64_t(sequence_index) * params.records.heads + head;
    return params.summaries +
           (state_index * (params.pieces - 1) + of_piece) * 2 * HEAD_DIM * HEAD_DIM;
  }
};

__device__ void produce(const SweepParams& params, const Work& work) {
  const Records& records = params.records;
  const int key_head = work.head / params.group;
  const int value_panels = work.finds_transition ? 0 : work.consumers;
  Stages stages;
  for (int step = work.first_step; step < work.end_step; ++step, stages.advance()) {
    const Chunk chunk = work.chunk(step);
    const int record = records.index(chunk, work.head);
    const uint32_t stage = stages.buffer();
    const uint32_t full = stages.full();
    records.wait_for(record);
    stages.producer_acquire(Stage::BYTES - TILE_BYTES + value_panels * PANEL_BYTES);
    load_chunk(stage + Stage::KEYS, params.k, chunk, key_head, full);
    load_chunk(stage + Stage::VALUES, params.values, chunk, work.head, full, work.first_panel,
               value_panels);
    records.load(stage + Stage::INVERSE, record, Records::inverse(DIRECTION), full);
    tma_load(stage + Stage::FACTORS, records.factor_map, records.factors_index(record, DIRECTION),
             0, full);
    if constexpr (USES_QUERIES) {
      load_chunk(stage + Stage::QUERIES, params.q, chunk, key_head, full);
      records.load(stage + Stage::MIXING, record, Records::MIXING, full);
    }
  }
  // The next launch takes the end of this one for the end of all before it.
  if (records.are_streamed()) grid_dependency_wait();
}

class Consumer {
 public:
  __device__ Consumer(const SweepParams& params, const Work& work, int index)
      : params_(params),
        work_(work),
        index_(index),
        panel_(work.first_panel + index),
        staging_{.panel = dynamic_shared() + index * PANEL_BYTES, .barrier = 1 + index} {}

  __device__ void run() {
    load_state();
    Stages stages;
    for (int step = work_.first_step; step < work_.end_step; ++step, stages.advance()) {
      const Chunk chunk = work_.chunk(step);
      stages.consumer_wait();
      if (chunk.tokens < CHUNK) {
        clear_rows(stages.buffer(), Stage::INVERSE / PANEL_BYTES, chunk.tokens, threads());
        synchronise();
      }
      if constexpr (Input::DTYPE == Input::F16) lengthen_short_rows(stages.buffer());
      if constexpr (DIRECTION == FORWARD) {
        step_forward(chunk, stages.buffer());
      } else {
        step_back(chunk, stages.buffer());
      }
      barrier_arrive(stages.empty());
    }
    if constexpr (DIRECTION == FORWARD && PASS != Pass::SAVE) redo_if_spoilt();
    store_state();
  }

 private:
  // Of all the consumers.
  __device__ int threads() const { return work_.consumers * WARPGROUP; }
  __device__ void synchronise() const { named_sync(1 + MOST_CONSUMERS, threads()); }

  __device__ void redo_if_spoilt() {
    // The other warps have stored outputs in this one's columns.
    if constexpr (PASS == Pass::OUTPUTS) staging_.synchronise<Turned::YES>();
    const bool has_finite_outputs =
        Input::DTYPE != Input::F16 || __all_sync(~0u, output_check_ == 0);
    if (has_finite_outputs && is_finite(state_)) return;
    const Recurrence recurrence{.inputs = params_.inputs,
                                .batch = work_.sequence.batch,
                                .head = work_.head,
                                .key_head = work_.head / params_.group,
                                .panel = panel_,
                                .has_values = !work_.finds_transition};
    load_state();
    // From a state of nothing but NaN, the chunks have already given the right outputs.
    for (int step = work_.first_step; step < work_.end_step && !is_all_nan(state_); ++step) {
      const Chunk chunk = work_.chunk(step);
#pragma unroll 1
      for (int token = chunk.first_token; token < chunk.first_token + chunk.tokens; ++token) {
        recurrence.update(state_, token);
        if constexpr (PASS == Pass::OUTPUTS) recurrence.write_output(state_, token, params_.out);
      }
    }
  }

  // P may overflow FP16 and leave the state finite. That spoils every column of a token, so one of
  // this thread's two will do.
  __device__ void watch_outputs(const Tokens& out) {
#pragma unroll
    for (int j = 0; j < Tokens::COUNT_IN_ROW; ++j) output_check_ += 0 * out.in_row(0, j);
  }

  // Only the reverse sweep rounds anything that has a query's factor.
  __device__ void lengthen_short_rows(uint32_t stage) const {
    Factors& factors = *shared_pointer<Factors>(stage + Stage::FACTORS);
    const bool has_short_query = DIRECTION == REVERSE && any_is_large(factors.query);
    if (!any_is_large(factors.write) && !has_short_query) return;
    // Every warp must have seen the factors as they were.
    synchronise();
    if (index_ == 0) {
      lengthen_rows(stage + Stage::KEYS, factors.write, factors.read);
      if (has_short_query) lengthen_rows(stage + Stage::QUERIES, factors.query);
      fence_async_shared();
    }
    synchronise();
  }

  // The chain runs from the state through `recalled` and `errors` to the state. The outputs' GEMMs
  // are issued between those, so that the tensor cores work while the next operand is rounded.
  __device__ void step_forward(const Chunk& chunk, uint32_t stage) {
    const Factors& factors = *shared_pointer<Factors>(stage + Stage::FACTORS);
    constexpr int OUTPUT_GEMMS = PASS == Pass::OUTPUTS;
    Tokens recalled;
    Tokens out;
    auto state = round_and_decay(factors);
    multiply<SmemMajor::K>(recalled, Sums::REPLACE, state, stage + Stage::KEYS);
    if constexpr (OUTPUT_GEMMS) {
      multiply<SmemMajor::K>(out, Sums::REPLACE, state, stage + Stage::QUERIES);
    }
    const auto values = load_values(stage);
    const ColumnFactors read(factors.read);

    wait_for<OUTPUT_GEMMS>(recalled);
    auto residuals =
        RegisterTile<CHUNK>::of([&](int i) { return values.number(i) + recalled[i] * read[i]; });
    Tokens& errors = recalled;
    multiply<SmemMajor::K>(errors, Sums::REPLACE, residuals, stage + Stage::INVERSE);
    if constexpr (PASS == Pass::SAVE) save_state(chunk, state);
    if constexpr (OUTPUT_GEMMS) {
      const ColumnFactors query(factors.query);
      wait_for<1>(out);
#pragma unroll
      for (int i = 0; i < Tokens::COUNT; ++i) out[i] *= query[i];
      multiply<SmemMajor::K>(out, Sums::ADD, residuals, stage + Stage::MIXING);
    }

    start_update<OUTPUT_GEMMS>(errors, chunk, stage, factors);
    if constexpr (OUTPUT_GEMMS) {
      wait_for<1>(out);
      if constexpr (Input::DTYPE == Input::F16) watch_outputs(out);
      staging_.store<Turned::YES>(chunk_rows(params_.out, chunk, work_.head, panel_),
                                  RegisterTile<CHUNK>::of(out));
    }
    wait_for(state_);
  }

  __device__ void step_back(const Chunk& chunk, uint32_t stage) {
    const Factors& factors = *shared_pointer<Factors>(stage + Stage::FACTORS);
    Tokens recalled;
    Tokens solution;
    auto state = round_and_decay(factors);
    auto out_gradients = load_values(stage);
    multiply<SmemMajor::K>(recalled, Sums::REPLACE, state, stage + Stage::KEYS);
    multiply<SmemMajor::MN>(solution, Sums::REPLACE, out_gradients, stage + Stage::MIXING);
    const ColumnFactors read(factors.read);

    wait_for<1>(recalled);
    auto from_state = RegisterTile<CHUNK>::of([&](int i) { return recalled[i] * read[i]; });
    wait_for(solution);
    multiply<SmemMajor::MN>(solution, Sums::ADD, from_state, stage + Stage::INVERSE);
    const ColumnFactors query(factors.query);
    auto scaled =
        RegisterTile<CHUNK>::of([&](int i) { return out_gradients.number(i) * query[i]; });
    multiply<SmemMajor::MN>(state_, Sums::ADD, scaled, stage + Stage::QUERIES);
    if constexpr (PASS == Pass::SAVE) save_state(chunk, state);

    start_update<1>(solution, chunk, stage, factors);
    wait_for(state_);
  }

  // Waits for E or Z, after which `Later` GEMMs were started, and starts to add it to the state.
  template <int Later>
  __device__ void start_update(Tokens& solution, const Chunk& chunk, uint32_t stage,
                               const Factors& factors) {
    const ColumnFactors write(factors.write);
    wait_for<Later>(solution);
    auto updates = RegisterTile<CHUNK>::of([&](int i) { return solution[i] * write[i]; });
    multiply<SmemMajor::MN>(state_, Sums::ADD, updates, stage + Stage::KEYS);
    if constexpr (PASS == Pass::SAVE) {
      staging_.store<Turned::YES>(saved(chunk, Records::solution(DIRECTION) + panel_),
                                  RegisterTile<CHUNK>::of(solution));
    }
  }

  __device__ RegisterTile<CHUNK> load_values(uint32_t stage) const {
    if (work_.finds_transition) return {};
    return load_tile<Turned::YES>(stage + Stage::VALUES + index_ * PANEL_BYTES);
  }

  // Gives the state as it was, for the GEMMs that read it. The decay cannot run beside those: ptxas
  // would then wait for all of them at once.
  __device__ RegisterTile<HEAD_DIM> round_and_decay(const Factors& factors) {
    const auto before = RegisterTile<HEAD_DIM>::of(state_);
    const float factor = fast_exp2(factors.log_decay[CHUNK - 1]);
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i) state_[i] *= factor;
    pin(state_.values);
    return before;
  }

  __device__ GlobalRows saved(const Chunk& chunk, int panel) const {
    return params_.records.rows(params_.records.index(chunk, work_.head), panel);
  }

  // Not until the GEMMs that take it have ended: PTX forbids even a read of their registers.
  __device__ void save_state(const Chunk& chunk, const RegisterTile<HEAD_DIM>& state) const {
#pragma unroll
    for (int i = 0; i < HEAD_PANELS; ++i) {
      const int panel = Records::state(DIRECTION) + panel_ * HEAD_PANELS + i;
      staging_.store<Turned::NO>(saved(chunk, panel), state, i * PANEL);
    }
  }

  __device__ void load_state() {
    const float* from = nullptr;
    if (work_.piece == 0 && params_.first_state.first) {
      from = params_.first_state.at(work_.sequence_index, work_.head);
    } else if (work_.piece > 0 && PASS != Pass::SUMMARY) {
      from = work_.summary(params_, work_.piece - 1);
    }
    each_element(state_, panel_, [&](float& element, int key, int value) {
      element = from ? from[key * HEAD_DIM + value] : work_.finds_transition && key == value;
    });
  }

  __device__ void store_state() {
    float* to = nullptr;
    if (PASS == Pass::SUMMARY) {
      to = work_.summary(params_, work_.piece);
    } else if (work_.piece == params_.pieces - 1 && params_.last_state.first) {
      to = params_.last_state.at(work_.sequence_index, work_.head);
    }
    if (work_.finds_transition) {
      each_element(state_, panel_, [&](float element, int key, int value) {
        to[(HEAD_DIM + value) * HEAD_DIM + key] = element;
      });
    } else if (to) {
      write_state(to, state_, panel_);
    }
  }

  const SweepParams& params_;
  const Work& work_;
  const int index_;
  // Which 64 of the state's columns it has.
  const int panel_;
  const Staging staging_;
  State state_;
  // Zero times each output, added up. It is NaN if one of them was not finite.
  float output_check_ = 0;
};

// It is launched with one or two consumer warpgroups, and then the producer's.
extern "C" __global__ void __launch_bounds__((MOST_CONSUMERS + 1) * WARPGROUP, 1)
    delta_sweep(const __grid_constant__ SweepParams params) {
  if (threadIdx.x < STAGES) {
    const Stages own{.stage = int(threadIdx.x)};
    barrier_init(own.full(), 1);
    // Every consumer thread arrives, since each reads the stage with ordinary loads too.
    barrier_init(own.empty(), blockDim.x - WARPGROUP);
    fence_barrier_init();
  }
  __syncthreads();
  if (!params.records.are_streamed()) grid_dependency_wait();
  grid_launch_dependents();

  const Work work(params);
  // The first piece starts from the true state, so its B is already the next one's first state.
  if (work.finds_transition && work.piece == 0) return;
  const int warp = uniform_warp_index();
  if (warp / 4 == work.consumers) {
    shrink_registers<40>();
    if (warp % 4 == 0 && elect_one()) produce(params, work);
  } else {
    grow_registers<232>();
    Consumer(params, work, warp / 4).run();
  }
}
ROOFTILE_EXPORT_PARAMS(delta_sweep);
