// Runs a grid on the CPU. Each thread goes on until it must wait, and warps take turns in a random
// order, so that a missing barrier gives a wrong result.

#include <array>
#include <numeric>
#include <span>

#include "program.h"

namespace {

// Turns of every thread without an event. A bounded poll is shorter than this.
constexpr int MOST_IDLE_ROUNDS = 1000;

using Dim3 = std::array<uint32_t, 3>;
using Warp = std::span<Thread>;
using Clusters = std::vector<std::unique_ptr<Cluster>>;

// As emulator/device.py packs it.
struct Launch {
  Dim3 grid;
  Dim3 block;
  uint32_t cluster;
  uint32_t shared_bytes;
  uint32_t resident_clusters;
  uint32_t shuffled;
  uint32_t seed;
};

uint32_t volume(Dim3 extents) { return extents[0] * extents[1] * extents[2]; }

Dim3 coordinates(uint32_t index, Dim3 extents) {
  return {index % extents[0], index / extents[0] % extents[1], index / extents[0] / extents[1]};
}

// In the order of SPECIAL in emulator/parsing.py.
void set_special_registers(Thread& thread, const Launch& launch, uint32_t block_number) {
  const Dim3 thread_index = coordinates(thread.index, launch.block);
  const Dim3 block_index = coordinates(block_number, launch.grid);
  int slot = 0;
  for (const Dim3& special : {thread_index, launch.block, block_index, launch.grid}) {
    for (uint32_t value : special) thread.set(slot++, value);
  }
  thread.set(slot++, thread.index % WARP);              // %laneid
  thread.set(slot++, block_number % launch.cluster);    // %cluster_ctarank
  thread.set(slot++, block_index[0] / launch.cluster);  // %clusterid.x
}

void start_block(Block& block, const Program& program, const Launch& launch, uint32_t number) {
  // NaN in every float type, so that a read of what nothing wrote spoils the result.
  block.shared.assign(Block::FIRST_BYTE + launch.shared_bytes, 0xFF);
  block.chunks.resize(block.shared.size() / Block::CHUNK_BYTES + 1);
  block.live_threads = volume(launch.block);
  block.threads.resize(block.live_threads);
  const size_t slots = program.constants.size() + program.registers;
  block.register_file.reset(static_cast<uint64_t*>(calloc(block.live_threads * slots, 8)));
  for (int index = 0; index < block.live_threads; ++index) {
    Thread& thread = block.threads[index];
    thread.block = &block;
    thread.index = index;
    uint64_t* own = block.register_file.get() + index * slots;
    thread.registers = std::reverse_copy(program.constants.begin(), program.constants.end(), own);
    set_special_registers(thread, launch, number);
  }
}

std::unique_ptr<Cluster> start_cluster(const Program& program, const Launch& launch, Grid& grid,
                                       uint32_t number) {
  auto cluster = std::make_unique<Cluster>();
  cluster->grid = &grid;
  for (uint32_t rank = 0; rank < launch.cluster; ++rank) {
    Block& block = cluster->blocks.emplace_back();
    block.cluster = cluster.get();
    start_block(block, program, launch, number * launch.cluster + rank);
  }
  return cluster;
}

bool has_ended(const std::unique_ptr<Cluster>& cluster) {
  return std::ranges::none_of(cluster->blocks, &Block::live_threads);
}

void take_turn(const Program& program, Thread& thread) {
  if (thread.parked || thread.exited) return;
  const Line* lines = program.lines.data();
  try {
    // A copy of the thread's, so that the next line is found without waiting for this one's stores.
    size_t pc = thread.pc;
    while (true) {
      const Line& line = lines[pc];
      const bool is_skipped = bool(thread.get(line.guard)) == line.negated;
      const Step step = is_skipped ? Step::Next : line.action(thread);
      if (step == Step::Next) {
        thread.pc = ++pc;
        continue;
      }
      if (step == Step::Yield) ++thread.pc;
      if (step != Step::Stay || thread.parked || thread.exited) return;
      pc = thread.pc;
    }
  } catch (const std::runtime_error& fault) {
    throw std::runtime_error(lines[thread.pc].opcode + " in thread " +
                             std::to_string(thread.index) + ": " + fault.what());
  }
}

// A warp runs as far ahead of the others as it can.
void run_ahead(const Program& program, Warp warp, const Grid& grid) {
  long seen;
  do {
    seen = grid.events;
    for (Thread& thread : warp) take_turn(program, thread);
  } while (grid.events != seen);
}

std::vector<Warp> warps_of(const Clusters& clusters) {
  std::vector<Warp> warps;
  for (const auto& cluster : clusters) {
    for (Block& block : cluster->blocks) {
      const size_t threads = block.threads.size();
      for (size_t first = 0; first < threads; first += WARP) {
        warps.emplace_back(&block.threads[first], std::min<size_t>(WARP, threads - first));
      }
    }
  }
  return warps;
}

std::string describe_deadlock(const Program& program, const std::vector<Warp>& warps) {
  std::map<std::string, int> stuck;
  for (const Warp& warp : warps) {
    if (!warp[0].exited) ++stuck[program.lines[warp[0].pc].opcode];
  }
  std::string fault = "deadlock";
  for (const auto& [opcode, count] : stuck) {
    fault += "; " + std::to_string(count) + " warps at " + opcode;
  }
  return fault;
}

void run(const Program& program, const Launch& launch, Grid& grid) {
  // The clusters that have not started, the next one last.
  std::vector<uint32_t> waiting(volume(launch.grid) / launch.cluster);
  std::iota(waiting.rbegin(), waiting.rend(), 0);
  if (launch.shuffled) std::shuffle(waiting.begin(), waiting.end(), grid.random);
  Clusters resident;
  int idle_rounds = 0;
  while (!waiting.empty() || !resident.empty()) {
    while (!waiting.empty() && resident.size() < launch.resident_clusters) {
      resident.push_back(start_cluster(program, launch, grid, waiting.back()));
      waiting.pop_back();
    }
    std::vector<Warp> warps = warps_of(resident);
    std::shuffle(warps.begin(), warps.end(), grid.random);
    const long events_before = grid.events;
    for (const Warp& warp : warps) run_ahead(program, warp, grid);
    idle_rounds = grid.events == events_before ? idle_rounds + 1 : 0;
    if (idle_rounds > MOST_IDLE_ROUNDS) throw std::runtime_error(describe_deadlock(program, warps));
    std::erase_if(resident, has_ended);
  }
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" void* load_program(const char* listing) {
  std::istringstream text(listing);
  auto* program = new Program;
  text >> *program;
  return program;
}

// Returns the fault, or null.
extern "C" const char* launch_program(const Program* program, const Launch* launch,
                                      const uint8_t* parameters, const Extent* arrays, int count) {
  static thread_local std::string fault;
  Grid grid{parameters, std::vector<Extent>(arrays, arrays + count), std::mt19937(launch->seed)};
  try {
    run(*program, *launch, grid);
    return nullptr;
  } catch (const std::runtime_error& error) {
    fault = error.what();
    return fault.c_str();
  }
}

#pragma GCC visibility pop
