#include "cudnn/engine.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include <trainer/detail/concat.hpp>

#include "cudnn/blank_steps.hpp"
#include "libraries.hpp"
#include "split_k.hpp"

namespace trainer::internal::cuda {

namespace {

using detail::concat;

constexpr int max_steps_per_call = 65535;
constexpr int steps_per_chunk = 8192;  // of a sequence that one call can't take
constexpr int max_elements = std::numeric_limits<int>::max();

/// cuDNN indexes a call's arrays with an int, and doesn't check that they fit. With 9.14, an LSTM's gradients
/// were wrong past 2^31 gates, and a GRU faulted at three quarters of that. Eight numbers a unit keep clear
/// of both. The other bounds leave room for a batch that feed_for pads.
int max_rows_per_call(const RecurrentShape& shape) {
  const int widest_input = round_up(std::max(shape.input, shape.output()) + mark_count, 8);
  return max_elements / std::max(8 * shape.hidden, 2 * widest_input);
}

/// The precision that was asked for, unless one of the stack's own sizes is a k at which cuDNN's GEMMs may
/// drop terms. The faulty kernels take only multiples of 8 there, so that needs a size of over 9,000.
Precision safe_precision(const RecurrentShape& shape, Precision asked) {
  std::vector<int> sizes{shape.state()};
  for (int gates = 1; gates <= shape.gates(); ++gates) sizes.push_back(gates * shape.hidden);
  for (const int input : {shape.input, shape.input_of(shape.layers - 1)})
    sizes.insert(sizes.end(), {input, round_up(input + 1, 8), round_up(input + mark_count, 8)});
  const auto is_unsafe = [&](int k) { return k % 8 == 0 && may_drop_terms(k, format_of(asked)); };
  return std::ranges::any_of(sizes, is_unsafe) ? Precision::tf32 : asked;
}

}  // namespace

int CudnnEngine::max_batch_of(const RecurrentShape& shape, int steps) {
  return std::min({max_grid_rows / 2 / steps,     // resets double the steps
                   max_rows_per_call(shape) / 8,  // the fewest steps that a call is cut to
                   max_elements / 2 / (shape.layers * shape.directions * shape.hidden)});
}

// A call's weight gradients are three sums: over all its rows, over those after the first step, and over that
// step's. Where one may drop its last rows, a wide batch gets a few more sequences, and a narrow one is cut
// at another step. Eight steps of a narrow one are too few rows to be split.
CudnnEngine::Feed CudnnEngine::feed_for(int steps, int batch, bool training) const {
  constexpr int narrowest_padded = 256;
  const auto feed_of = [&](int sequences) {
    const int most = std::clamp(max_rows_per_call(shape_) / sequences, 8, max_steps_per_call);
    return Feed{{steps, sequences}, steps <= most ? steps : std::min(steps_per_chunk, most / 8 * 8)};
  };
  const auto is_unsafe = [&](const Feed& feed) {
    const int last = (steps - 1) % feed.steps_per_call + 1;
    return std::ranges::any_of(
        std::array{feed.steps_per_call, feed.steps_per_call - 1, last, last - 1, 1},
        [&](std::int64_t summed) { return may_drop_terms(summed * feed.rows.batch, format()); });
  };
  Feed feed = feed_of(batch);
  while (training && is_unsafe(feed)) {
    if (batch >= narrowest_padded) {
      feed = feed_of(feed.rows.batch + 1);
    } else {
      feed.steps_per_call = (feed.steps_per_call - 1) / 8 * 8;
    }
  }
  return feed;
}

bool CudnnEngine::has_bf16() { return TRAINER_SYMBOL(cudnn_library(), cudnnGetVersion)() >= 91300; }

CudnnEngine::CudnnEngine(const Device& device, const RecurrentShape& shape, Precision precision)
    : device_(device), shape_(shape), precision_(safe_precision(shape, precision)) {
  if (!has_bf16() && precision == Precision::bf16) {
    throw Unavailable("recurrent layers in bf16 need cuDNN 9.13 or later; update it, or use fp16");
  }
}

// Measured on Hopper, as graphs. No algorithm wins everywhere, and a wrong one costs up to 17 times.
cudnnRNNAlgo_t CudnnEngine::fastest_algorithm(const RecurrentShape& part, const Rows& rows) const {
  // The persistent ones take no projection, and in bf16 they are the standard one by another name.
  if (part.projection > 0 || precision_ == Precision::bf16) return CUDNN_RNN_ALGO_STANDARD;
  // The one for small layers is less exact. Through a stack, or over very many steps, that adds up to more
  // than fp32 should.
  const bool needs_exact = precision_ == Precision::fp32 && (shape_.layers > 1 || rows.steps > 4096);
  // With cuDNN 9.14, its outputs in fp16 are garbage at these sizes, if the batch is a multiple of 8 too.
  const bool is_faulty =
      precision_ == Precision::fp16 && part.hidden > 32 && part.hidden % 8 == 0 && part.hidden % 32 != 0;
  if (part.hidden <= 128)
    return needs_exact || is_faulty ? CUDNN_RNN_ALGO_STANDARD : CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H;
  // The other two fill the card with one direction of one layer. They pay for a narrow batch, where the
  // standard one has nothing to overlap.
  if (device_.partition != nullptr)
    return CUDNN_RNN_ALGO_STANDARD;  // they would wait for the rest of the card
  if (shape_.directions == 2 || part.hidden > 1024 || rows.batch * part.layers > 32)
    return CUDNN_RNN_ALGO_STANDARD;
  // With cuDNN 9.14, the static one gave NaN gradients for sizes that don't fill its tiles.
  if (part.hidden % 128 != 0 || rows.batch % 8 != 0) return CUDNN_RNN_ALGO_STANDARD;
  if (precision_ == Precision::fp16) return CUDNN_RNN_ALGO_PERSIST_STATIC;
  const bool repays_compiling = part.hidden > 512 && rows.batch * part.layers <= 16 && rows.steps >= 256;
  return precision_ == Precision::fp32 && repays_compiling ? CUDNN_RNN_ALGO_PERSIST_DYNAMIC
                                                           : CUDNN_RNN_ALGO_STANDARD;
}

// A persistent algorithm may refuse a shape only when it runs, and by then the step's memory is planned.
void CudnnEngine::try_out(cudnnHandle_t handle, Network& network, int batch) const {
  constexpr int steps = 2;
  const Network::Extent& extent = network.extent(handle, steps, batch);
  const auto sequences = [&](int width) { return std::size_t{4} * steps * batch * width; };
  const std::size_t x = sequences(network.shape().input);
  const std::size_t y = sequences(network.shape().output());
  std::vector<std::shared_ptr<void>> blocks;
  const auto zeros = [&](std::size_t bytes) {
    void* block = device_.allocator->allocate(bytes + 1, device_.home, Use::workspace);
    blocks.emplace_back(block, [this](void* done) { device_.allocator->deallocate(done); });
    TRAINER_CUDA(cudaMemsetAsync(block, 0, bytes, device_.home));
    return block;
  };
  const Network::Forward call{.extent = &extent,
                              .weights = zeros(network.weight_bytes()),
                              .x = zeros(x),
                              .y = zeros(y),
                              .reserve = zeros(extent.reserve_bytes)};
  void* workspace = zeros(extent.workspace_bytes[CUDNN_FWD_MODE_TRAINING]);
  TRAINER_CUDNN(cudnnSetStream, handle, device_.home);
  network.forward(handle, call, workspace);
  network.backward(handle, call, {.dy = zeros(y), .dx = zeros(x)}, workspace);
}

Network& CudnnEngine::network(cudnnHandle_t handle, const RecurrentShape& part, const Rows& rows) {
  if (const cudnnRNNAlgo_t algorithm = fastest_algorithm(part, rows); algorithm != CUDNN_RNN_ALGO_STANDARD) {
    const auto [entry, is_new] =
        networks_.try_emplace({part.input, part.layers, part.directions, algorithm, rows.batch});
    try {
      if (is_new) {
        auto made = std::make_unique<Network>(handle, part, precision_, algorithm, rows.batch);
        try_out(handle, *made, rows.batch);
        entry->second = std::move(made);
      }
    } catch (const Error& refusal) {
      static_cast<void>(cudaGetLastError());
      device_.log(LogLevel::debug, concat("using cuDNN's standard algorithm: ", refusal.what()));
    }
    if (entry->second) return *entry->second;
  }
  auto& standard = networks_[{part.input, part.layers, part.directions, CUDNN_RNN_ALGO_STANDARD, 0}];
  if (!standard) standard = std::make_unique<Network>(handle, part, precision_, CUDNN_RNN_ALGO_STANDARD, 0);
  return *standard;
}

}  // namespace trainer::internal::cuda
