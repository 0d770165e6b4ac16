// Both ends of the link to the helper. Each request gets one reply; matrices go through shared memory.
#include "internal/helper.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <new>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "internal/child_process.hpp"

namespace trainer::linalg {
namespace {

using detail::concat;
using internal::Channel;

struct Request {
  enum class Kind { open, workspace, run };

  char version[16] = TRAINER_VERSION;
  Kind kind = Kind::open;
  Problem problem;
  Order order_of_b = Order::row_major;
  LeastSquaresOptions fit;
  bool from_floats = false;
};

struct Reply {
  int error = -1;          ///< An index into error_kinds.
  std::int64_t count = 0;  ///< The workspace, or the rank.
  char message[1000] = {};
};

struct ErrorKind {
  bool (*matches)(const std::exception*);
  void (*raise)(const char*);
};

template <class Caught, class Thrown = Caught>
constexpr ErrorKind kind_of{[](const std::exception* e) { return dynamic_cast<const Caught*>(e) != nullptr; },
                            [](const char* message) { throw Thrown(message); }};

constexpr std::array error_kinds{kind_of<NotFinite>,
                                 kind_of<Singular>,
                                 kind_of<NotPositiveDefinite>,
                                 kind_of<NoConvergence>,
                                 kind_of<OutOfMemory>,
                                 kind_of<Unavailable>,
                                 kind_of<std::bad_alloc, OutOfMemory>,
                                 kind_of<std::exception, DeviceError>};

/// Hands out the shared memory in order: a, b, then the results.
class SharedMatrices final : public Memory {
 public:
  SharedMatrices(Channel& channel, const Problem& problem)
      : next_(channel.share(operand_bytes(problem) + result_bytes(problem))) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return {std::shared_ptr<void>(), std::exchange(next_, next_ + bytes)};
  }

 private:
  std::byte* next_;
};

class HelperGpu final : public Gpu {
 public:
  HelperGpu(HelperSite site, const SolverOptions& options) : site_(std::move(site)), options_(options) {}

  bool warm() const override { return child_ != nullptr; }

  GpuRoom room() override {
    site_.command();  // a missing program is found out in planning
    GpuRoom room = site_.room();
    if (warm()) room.startup = 0;
    return room;
  }

  std::optional<std::size_t> workspace(const Problem& problem) override {
    if (!child_) return std::nullopt;
    try {
      return ask({.kind = Request::Kind::workspace, .problem = problem});
    } catch (const DeviceError&) {
      if (in_call_) throw;
      release();  // a kept helper was lost while idle; another will take its place
      return std::nullopt;
    }
  }

  void open(std::size_t needed) override {
    in_call_ = true;
    if (site_.room().free < needed) site_.give_way();
    if (child_) return;
    child_ = std::make_unique<internal::ChildProcess>(site_.command());
    ask({});
  }

  Answer<float> run(const Job<float>& job) override { return run_job(job); }
  Answer<double> run(const Job<double>& job) override { return run_job(job); }

  void finish(bool failed) noexcept override {
    in_call_ = false;
    if (failed || !options_.keep_helper) release();
  }
  void release() override { child_.reset(); }

 private:
  template <class T>
  Answer<T> run_job(const Job<T>& job) {
    SharedMatrices shared(*child_, job.problem());
    copy_to(shared, job.a, shared);
    copy_to(shared, job.b, shared);
    Answer<T> answer;
    answer.rank = ask({.kind = Request::Kind::run,
                       .problem = job.problem(),
                       .order_of_b = job.b.order,
                       .fit = job.fit,
                       .from_floats = job.from_floats});
    const auto extents = result_extents(job.problem());
    for (std::size_t i = 0; i < extents.size(); ++i)
      answer.parts[i] = copy_to(heap(), make_matrix<T>(shared, extents[i].rows, extents[i].columns), shared);
    child_->share(0);
    return answer;
  }

  double patience(const Request& request) const {
    if (options_.helper_timeout > 0) return options_.helper_timeout;
    // A minute to start, and then the pace of an SVD in double on a slow card.
    const double size = request.kind == Request::Kind::run ? equivalent_size(request.problem) : 0;
    return 60 + std::pow(size, 3) / 2e8;
  }

  std::int64_t ask(const Request& request) {
    Reply reply;
    const double seconds = patience(request);
    const auto received = child_->send(&request, sizeof request)
                              ? child_->receive(&reply, sizeof reply, seconds)
                              : Channel::Received::closed;
    if (received != Channel::Received::message || reply.error >= std::ssize(error_kinds))
      throw DeviceError("it " + std::exchange(child_, nullptr)->give_up(received, seconds));
    if (reply.error >= 0) {
      reply.message[sizeof reply.message - 1] = 0;
      error_kinds[reply.error].raise(reply.message);
    }
    return reply.count;
  }

  HelperSite site_;
  SolverOptions options_;
  std::unique_ptr<internal::ChildProcess> child_;
  bool in_call_ = false;
};

template <class T>
std::int64_t run_for_parent(const Request& request, Channel& parent, Gpu& gpu) {
  const Problem& problem = request.problem;
  SharedMatrices shared(parent, problem);
  Job<T> job{problem.operation, make_matrix<T>(shared, problem.rows, problem.columns),
             make_matrix<T>(shared, problem.rows, problem.right_sides), request.fit, request.from_floats};
  job.a.order = problem.order;
  job.b.order = request.order_of_b;
  const Answer<T> answer = gpu.run(job);
  for (const Matrix<T>& part : answer.parts) copy_to(shared, part, shared);
  return answer.rank;
}

std::int64_t respond(const Request& request, Channel& parent, Gpu& gpu) {
  if (std::strncmp(request.version, TRAINER_VERSION, sizeof request.version) != 0)
    throw Unavailable(
        concat(helper_program, " is of another version, " TRAINER_VERSION "; install them together"));
  gpu.open(0);
  if (request.kind == Request::Kind::open) return 0;
  if (request.kind == Request::Kind::workspace)
    return static_cast<std::int64_t>(
        gpu.workspace(request.problem).value_or(estimate_workspace(request.problem)));
  return request.problem.double_precision ? run_for_parent<double>(request, parent, gpu)
                                          : run_for_parent<float>(request, parent, gpu);
}

}  // namespace

std::unique_ptr<Gpu> make_helper_gpu(HelperSite site, const SolverOptions& options) {
  return std::make_unique<HelperGpu>(std::move(site), options);
}

void serve_parent(Gpu& gpu) {
  internal::ParentProcess parent;
  Request request;
  while (parent.receive(&request, sizeof request, std::numeric_limits<double>::infinity()) ==
         Channel::Received::message) {
    Reply reply;
    try {
      reply.count = respond(request, parent, gpu);
    } catch (const std::exception& failure) {
      reply.error = 0;
      while (!error_kinds[reply.error].matches(&failure)) ++reply.error;
      std::string_view(failure.what()).copy(reply.message, sizeof reply.message - 1);
    }
    gpu.release();  // an idle helper holds no cache
    if (!parent.send(&reply, sizeof reply)) break;
  }
}

}  // namespace trainer::linalg
