#include "internal/padding_buckets.hpp"

#include <algorithm>
#include <set>

#include "internal/batch_layout.hpp"
#include "support/test.hpp"

using namespace trainer;

namespace {

/// Mostly short and now and then long, with a target of the same steps or with a transcript.
InMemoryDataset skewed(Random& random, std::size_t count, bool transcribed) {
  InMemoryDataset data;
  const auto length = [&] {
    return static_cast<std::int64_t>(1 + random.below(1 + random.below(1 + random.below(200))));
  };
  while (data.size() < count) {
    const Tensor input({length(), 2});
    for (float& value : input.values()) value = static_cast<float>(random.normal());
    data.add(input, Tensor({transcribed ? length() : input.shape()[0]}, DType::int32));
  }
  return data;
}

bool holds_the_same(const Sequences& padded, const Sequences& given) {
  const auto length = [](const Sequences& field, int b) {
    return field.lengths ? field.lengths.values<std::int32_t>()[b] : field.steps();
  };
  for (int b = 0; b < given.batch(); ++b) {
    if (length(padded, b) != length(given, b)) return false;
  }
  return std::ranges::equal(given.values.values(), padded.values.values().first(given.values.size()));
}

}  // namespace

TEST_CASE("no epoch has a padded shape that the first had not") {
  Random random(11);
  for (int round = 0; round < 24; ++round) {
    const int batch_size = 2 + static_cast<int>(random.below(8));
    InMemoryDataset data = skewed(random, 12 + random.below(round < 4 ? 1500 : 100), round % 2 == 1);
    const internal::PaddingBuckets buckets(data, {batch_size, true, 0});
    std::set<std::vector<int>> shapes, unpadded;
    std::size_t in_first_epoch = 0;
    bool unchanged = true;
    for (std::uint64_t epoch = 0; epoch < 12; ++epoch) {
      for (std::size_t index = 0, count = data.start({batch_size, true, epoch}); index < count; ++index) {
        const Batch given = data.batch(index),
                    padded = buckets.pad(given, (epoch == 0 && index == 0) || index + 1 == count);
        const auto shape_of = [](const Batch& batch) {
          return std::vector{batch.size(), internal::bucket_of(batch["input"].steps()),
                             internal::bucket_of(batch["target"].steps())};
        };
        shapes.insert(shape_of(padded));
        unpadded.insert(shape_of(given));
        unchanged = unchanged && holds_the_same(padded["input"], given["input"]);
      }
      if (epoch == 0) in_first_epoch = shapes.size();
    }
    CAPTURE(round);
    CHECK(unchanged);
    CHECK(shapes.size() == in_first_epoch);
    CHECK(unpadded.size() > in_first_epoch);
  }
}

TEST_CASE("padding doesn't hide a target of other steps than its input") {
  Random random(12);
  InMemoryDataset data = skewed(random, 40, false);
  const internal::PaddingBuckets buckets(data, {4, true, 0});
  const Batch wrong({Tensor({3, 4, 2})}, {Tensor({2, 4}, DType::int32)});
  CHECK(buckets.pad(wrong, true)["target"].steps() == 2);
  const Batch right({Tensor({3, 4, 2})}, {Tensor({3, 4}, DType::int32)});
  CHECK(buckets.pad(right, true)["target"].steps() > 3);
}
