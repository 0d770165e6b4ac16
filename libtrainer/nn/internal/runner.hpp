#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <trainer/program.hpp>

#include "internal/batch_layout.hpp"
#include "internal/batch_parts.hpp"
#include "internal/pass_state.hpp"
#include "internal/step_arena.hpp"

namespace trainer::internal {

/// When a shape that has run directly, so that libraries have loaded what they need, gets its graph.
enum class Capture {
  on_repeat,
  at_once,  ///< For work that will repeat: a shape then takes all of its memory when it is first seen.
};

/// A Program without ownership of its model. Each shape is planned, run directly once, and then replayed.
class Runner {
 public:
  Runner(ModelState& model, Mode mode, Program::Body body, Capture capture = Capture::on_repeat);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  std::vector<Tensor> run(const Batch& batch, const RunOptions& options);
  /// Throws what run() would for a wrong shape, length or id.
  void check(const Batch& batch, const RunOptions& options);
  std::size_t bytes_needed(const Batch& batch, const RunOptions& options);
  /// As Program's, but no more than `most` unless that is 0. The arena is then large enough.
  /// The parts are to divide `among` sequences evenly; with 0, all of the batch's.
  int sequences_that_fit(const Batch& batch, int most = 0, int among = 0);
  /// For the log, about a batch that had to be split: "needs 3 GiB, which doesn't fit".
  std::string why_split(const Batch& batch);
  /// The parts of split_by_length(), split further until each fits and has no more than `most` sequences.
  /// Empty if that leaves the batch whole, or if the body can't take it so.
  std::vector<BatchPart> parts_by_length(const Batch& batch, int most = 0);

  /// The parts that run_and_gather() runs.
  std::vector<BatchPart> parts_to_gather(const Batch& batch);
  /// The shapes of the results for the whole batch, free of any padding, from the plan for `count` sequences.
  std::vector<Shape> result_shapes(const Batch& batch, int count);

  /// Runs a batch in parts that fit, for a body whose results are all [steps, batch, width], and copies each
  /// to the tensor that `destination(index, shape)` gives for it. It waits only if one is on the host.
  /// With `zeroed`, those tensors hold zeros, so their padding needn't be touched.
  void run_and_gather(const Batch& batch, const std::function<Tensor(std::size_t, const Shape&)>& destination,
                      bool zeroed = true);

 private:
  struct Plan {
    ArenaPlan arena;
    Demands demands;
    /// A field had as many steps as the input only by chance (a state of as many layers, say).
    bool refuses_padding = false;
    std::uint64_t runs = 0;
    std::uint64_t capture_after = 1;  ///< So many runs.
    std::vector<Shape> shapes;        ///< Of the results.
    std::vector<Tensor> results;      ///< What a replay of the graph gives; they point into the arena.
    std::uint64_t used_at = 0;
    /// The same before padding, by the key of that layout, where it takes a plan to tell.
    std::map<std::vector<std::int64_t>, std::vector<Shape>> unpadded_shapes;
  };

  struct Planned {
    BatchLayout layout;
    Plan& plan;
  };

  BatchLayout lay_out(const Batch& batch, const RunOptions& options, bool pads);
  Planned plan_for(const Batch& batch, const RunOptions& options, bool pads = true);
  Graph* capture(Plan& plan, const BatchLayout& layout);
  Plan make_plan(const BatchLayout& layout);
  std::vector<Tensor> call_body(Arena& arena, const BatchLayout& layout, const std::shared_ptr<void>& block,
                                Demands* demands);
  void forget_plans();
  int largest_part(const Batch& batch, int most, int among);

  ModelState& model_;
  Mode mode_;
  Program::Body body_;
  Capture capture_;
  bool uses_graphs_;
  std::map<std::vector<std::int64_t>, Plan> plans_;
  std::set<const void*> device_addresses_;
  std::uint64_t revision_ = 0;
  std::uint64_t clock_ = 0;
};

}  // namespace trainer::internal
