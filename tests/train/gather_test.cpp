#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include <trainer/dataset.hpp>
#include <trainer/layers.hpp>
#include <trainer/memory.hpp>
#include <trainer/program.hpp>

#include "support/contexts.hpp"

using namespace trainer;

namespace {

constexpr int table_rows = 300;

/// A random gather, and what its documentation says that it gives.
struct Case {
  Gather gather;
  std::vector<Tensor> tables;
  int batch;
  Random noise{7};

  Case(Random& random, int sequences) : batch(sequences) {
    const auto below = [&](int count) { return static_cast<int>(random.below(count)); };
    const bool ids = below(4) == 0;
    const bool plain = ids || below(3) == 0;
    gather = {.steps = 1 + below(20),
              .row_stride = 1 + below(3),
              .repeats_first = below(2) == 0,
              .fill = below(2) == 0 ? NAN : 0,
              .flattened = below(4) == 0};
    if (below(4) == 0) {
      gather.rows = Tensor({gather.steps, batch}, DType::int32);
      for (std::int32_t& row : gather.rows.values<std::int32_t>()) row = below(8) - 1;
    }
    for (int b = 0; !gather.rows && b < batch; ++b)
      gather.spans.push_back({below(200), below(24), below(3) * below(4)});
    for (int sources = 1 + below(4); sources > 0; --sources) {
      const bool one_hot = !plain && below(3) == 0;
      const int width = one_hot ? 1 + below(5) : below(2) == 0 ? 1 + below(40) : 4 * (1 + below(40));
      const Tensor& table =
          tables.emplace_back(Shape{table_rows, width}, ids || one_hot ? DType::int32 : DType::float32);
      if (table.dtype() == DType::int32) {
        for (std::int32_t& id : table.values<std::int32_t>()) id = below(8) - 1;
      } else {
        for (float& value : table.values())
          value = static_cast<float>(random.normal() * (below(9) == 0 ? 1e-39 : 1));
      }
      const auto read = [table, width](const RowTable::Request& request) {
        for (std::int64_t i = 0; i < request.count; ++i)
          std::memcpy(request.row(i), table.slice(request.first + i, 1).address(), 4 * width);
      };
      Gather::Source& source = gather.sources.emplace_back(Gather::Source{
          .table = below(2) == 0 ? RowTable(table) : RowTable(table_rows, width, table.dtype(), read),
          .row_offset = below(5)});
      while (one_hot && std::ssize(source.one_hot) < width) source.one_hot.push_back(1 + below(7));
      for (Tensor* numbers : {&source.offsets, &source.divisors}) {
        if (plain || one_hot || below(2) == 0) continue;
        *numbers = Tensor({batch, width});
        for (float& value : numbers->values()) value = static_cast<float>(random.normal());
      }
      if (source.divisors) source.divisors.values()[0] = INFINITY;
    }
    if (!plain && below(2) == 0) {
      noise.bits();
      gather.noise = Random(noise).uniform_noise(0.3, 0);
    }
  }

  std::int64_t row(int step, int b) const {
    if (gather.rows) return gather.rows.values<std::int32_t>()[step * batch + b];
    const RowSpan span = gather.spans[b];
    if (step < span.lead) return gather.repeats_first && span.count > 0 ? span.first : -1;
    return step < span.lead + span.count ? span.first + (step - span.lead) * gather.row_stride : -1;
  }

  std::vector<std::uint32_t> features(int step, int b, Random& draws) const {
    std::vector<std::uint32_t> all;
    const std::int64_t chosen = row(step, b);
    const auto add = [&](float value) {
      const auto jitter = static_cast<float>(gather.noise.width * (draws.uniform() - 0.5));
      all.push_back(std::bit_cast<std::uint32_t>(chosen < 0               ? gather.fill
                                                 : gather.noise.width > 0 ? value + jitter
                                                                          : value));
    };
    for (std::size_t i = 0; i < tables.size(); ++i) {
      const Gather::Source& source = gather.sources[i];
      const Tensor own = tables[i].slice(std::max<std::int64_t>(chosen, 0) + source.row_offset, 1);
      for (std::size_t column = 0; column < own.size(); ++column) {
        if (own.dtype() == DType::float32) {
          float value = own.data()[column];
          if (source.offsets) value -= source.offsets.data()[b * own.size() + column];
          if (source.divisors) value /= source.divisors.data()[b * own.size() + column];
          add(value);
        } else if (source.one_hot.empty()) {
          all.push_back(chosen < 0 ? -1 : own.data<std::int32_t>()[column]);
        } else {
          for (int id = 0; id < source.one_hot[column]; ++id)
            add(own.data<std::int32_t>()[column] == id ? 1 : 0);
        }
      }
    }
    return all;
  }

  std::vector<std::uint32_t> wanted(int first, int count) const {
    Random draws = noise;
    std::vector<std::vector<std::uint32_t>> cells(static_cast<std::size_t>(gather.steps) * count);
    for (int step = 0; step < gather.steps; ++step) {
      for (int b = 0; b < batch; ++b) {
        std::vector<std::uint32_t> own = features(step, b, draws);
        if (b < first || b >= first + count) continue;
        cells[gather.flattened ? (b - first) * gather.steps + step : step * count + b - first] =
            std::move(own);
      }
    }
    std::vector<std::uint32_t> all;
    for (const auto& cell : cells) all.insert(all.end(), cell.begin(), cell.end());
    return all;
  }
};

bool holds(const Tensor& tensor, const std::vector<std::uint32_t>& bits) {
  return tensor.size() == bits.size() && std::memcmp(tensor.address(), bits.data(), tensor.bytes()) == 0;
}

Program showing_its_batch(const Context& context) {
  Model model(context);
  model.add<Linear>({1, 1});
  return {model, Mode::infer, [](Pass& pass) {
            std::vector<Tensor> fields;
            for (const auto& field : pass.batch().fields()) fields.push_back(field.second.values);
            return fields;
          }};
}

void check_random_gathers(const Context& context, int rounds, int most_sequences, bool resident) {
  Program program = showing_its_batch(context);
  Random random(5);
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    const int batch = 1 + static_cast<int>(random.below(most_sequences));
    const Case one(random, batch), other(random, batch);
    const Tensor deferred = defer(one.gather);
    CHECK(holds(materialize(deferred), one.wanted(0, batch)));

    const int first = static_cast<int>(random.below(batch));
    const int count = 1 + static_cast<int>(random.below(batch - first));
    const std::vector<Tensor> seen = program.run(
        Batch({deferred}).set("plain", {materialize(deferred)}).set("other", {defer(other.gather)}),
        {.first = first, .count = count});
    CHECK(holds(context.download(seen[0]), one.wanted(first, count)));
    CHECK(holds(context.download(seen[1]), one.wanted(first, count)));
    CHECK(holds(context.download(seen[2]), other.wanted(first, count)));
    CHECK((memory_usage(context).resident_data > 0) == resident);
  }
  CHECK(memory_usage(context).resident_data == 0);
}

void check_failing_reader(const Context& context) {
  Program program = showing_its_batch(context);
  std::atomic<bool> fails = true;
  const RowTable table(4096, 256, DType::float32, [&](const RowTable::Request& request) {
    if (fails) throw std::runtime_error("unreadable");
    for (std::int64_t i = 0; i < request.count; ++i) std::fill_n(request.row(i), 256, request.first + i);
  });
  const Batch batch(
      {defer({.sources = {{table}}, .steps = 64, .spans = std::vector<RowSpan>(32, {4000, 64})})});
  CHECK_ERROR(program.run(batch), std::runtime_error, "unreadable");
  fails = false;
  CHECK(context.download(program.run(batch)[0]).values().back() == 4063);
}

}  // namespace

TEST_CASE("a gather gives what it describes, whole and in a pass's part") {
  const Context context({.device = "cpu", .threads = 1});
  check_random_gathers(context, 60, 5, false);
  check_failing_reader(context);
}

TEST_CASE("a gather gives the same bits on the GPU, and by threads on its way there", "[gpu]") {
  for (const bool resident : {true, false}) {
    const auto context = test::gpu_context({.threads = 8, .resident_data = resident});
    if (!context) return;
    check_random_gathers(*context, 100, 80, resident);
    check_failing_reader(*context);
  }
}

TEST_CASE("a batch that outgrows the cache is gathered whole, at every alignment") {
  constexpr int width = 67, steps = 100, batch = 333;
  const Tensor ids({steps + batch, width}, DType::int32);
  std::iota(ids.values<std::int32_t>().begin(), ids.values<std::int32_t>().end(), 0);
  Gather gather{.sources = {{RowTable(ids)}}, .steps = steps};
  for (int b = 0; b < batch; ++b) gather.spans.push_back({b, steps - b % 3});
  std::vector<std::int32_t> expected;
  for (int step = 0; step < steps; ++step) {
    for (int i = 0; i < batch * width; ++i)
      expected.push_back(step < gather.spans[i / width].count ? step * width + i : -1);
  }
  const Tensor found = materialize(defer(gather));
  CHECK(std::ranges::equal(found.values<std::int32_t>(), expected));
}

TEST_CASE("a gather that can't be made is refused") {
  const RowTable numbers(Tensor({10, 2})), ids(Tensor({10}, DType::int32));
  const auto of = [](std::vector<Gather::Source> sources, RowSpan span = {0, 4}) {
    return defer({.sources = std::move(sources), .steps = 4, .spans = {span}});
  };
  CHECK(of({{numbers}}, {6, 9}).shape() == Shape{4, 1, 2});
  CHECK(of({{ids}}).shape() == Shape{4, 1});
  CHECK_ERROR(of({{numbers}}, {7, 4}), InvalidArgument, "rows 7 to 10");
  CHECK_ERROR(of({{.table = numbers, .row_offset = -1}}), InvalidArgument, "offset of -1");
  CHECK_ERROR(of({{numbers}}, {0, -1}), InvalidArgument, "0 or more");
  CHECK_ERROR(of({}), InvalidArgument, "needs a source");
  CHECK_ERROR(of({{numbers}, {ids}}), InvalidArgument, "all give floats");
  CHECK_ERROR(of({{numbers, {3, 3}}}), InvalidArgument, "table of ids");
  CHECK_ERROR(of({{.table = numbers, .offsets = Tensor({2, 2})}}), InvalidArgument, "[1, 2]");
  CHECK_ERROR(defer({.sources = {{numbers}}}), InvalidArgument, "spans or rows");
  CHECK_ERROR(of({{numbers}}).data(), InvalidArgument, "materialize");
  CHECK_ERROR(of({{numbers}}).slice(0, 1), InvalidArgument, "materialize");
}
