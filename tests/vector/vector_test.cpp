// The vector loops by themselves, on each instruction set.
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "support/instruction_sets.hpp"

namespace {

using namespace trainer::internal::cpu;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

std::vector<float> draw(std::mt19937& random, int count) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return values;
}

struct Activations {
  std::vector<float> sigmoid;
  std::vector<float> tanh;
};

Activations activate(const VectorKernels& kernels, std::vector<float> x) {
  const int units = round_up(static_cast<int>(x.size()), kernels.panel_width);
  x.resize(units);
  std::vector<float> gates;
  for (int slot = 0; slot < 4; ++slot) gates.insert(gates.end(), x.begin(), x.end());
  std::vector<float> h(units);
  std::vector<float> c(units);
  std::vector<float> previous(units);
  kernels.of(trainer::internal::Cell::lstm)
      .forward({1, units, units, {gates.data()}, {h.data()}, {c.data()}, {previous.data()}});
  return {{gates.begin(), gates.begin() + units}, {gates.begin() + 2 * units, gates.begin() + 3 * units}};
}

}  // namespace

TEST_CASE("gate functions keep their relative accuracy from tiny inputs to huge ones") {
  std::vector<float> x{0, infinity, -infinity};
  for (int step = -6000; step < 7600; ++step) {
    x.push_back(static_cast<float>(std::pow(10.0, step / 200.0)));
    x.push_back(-x.back());
  }
  for (int step = -9000; step < 9000; ++step) x.push_back(static_cast<float>(step) / 97);
  test::for_each_instruction_set([&](const VectorKernels& kernels) {
    const Activations found = activate(kernels, x);
    const auto near = [](double value, double exact) {
      return std::abs(value - exact) <= 3e-7 * std::abs(exact) + 2e-38;
    };
    int wrong = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = x[i];
      wrong +=
          near(found.sigmoid[i], 1 / (1 + std::exp(-exact))) && near(found.tanh[i], std::tanh(exact)) ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(found.sigmoid[1] == 1);
    CHECK(found.tanh[1] == 1);
    CHECK(found.tanh[2] == -1);
  });
}

TEST_CASE("gate functions and softmax pass NaN on") {
  test::for_each_instruction_set([](const VectorKernels& kernels) {
    const Activations found = activate(kernels, {not_a_number, -not_a_number, 1});
    for (const std::vector<float>& values : {found.sigmoid, found.tanh}) {
      CHECK(std::isnan(values[0]));
      CHECK(std::isnan(values[1]));
      CHECK(std::isfinite(values[2]));
    }
    for (const int place : {0, 5, 36}) {
      std::vector<float> scores(37, 0.5F);
      scores[place] = not_a_number;
      CHECK(std::isnan(kernels.softmax_row(scores.data(), 37, 1, 0, nullptr).loss));
    }
  });
}

TEST_CASE("softmax takes huge and impossible scores") {
  test::for_each_instruction_set([](const VectorKernels& kernels) {
    const std::vector<float> scores{-infinity, 3e4F, 3e4F, -3e4F, 0};
    std::vector<float> gradient(5);
    const SoftmaxRow row = kernels.softmax_row(scores.data(), 5, 4, 2, gradient.data());
    CHECK(row.prediction == 1);
    CHECK(std::abs(row.loss - (3e4 + std::log(2.0))) < 2e-3);
    const std::vector<float> expected{0, 1, 1, 0, -2};
    for (int i = 0; i < 5; ++i) CHECK(std::abs(gradient[i] - expected[i]) < 1e-6);
  });
}

TEST_CASE("products of any size are right, the same from either packing, and write nothing beside them") {
  test::for_each_instruction_set([](const VectorKernels& kernels) {
    std::mt19937 random(1);
    for (int round = 0; round < 60; ++round) {
      const int rows = round < 20 ? 1 + round / 2 : 1 + static_cast<int>(random() % 80);
      const int columns = 1 + static_cast<int>(random() % (rows == 1 ? 400 : 70));
      const int depth = 1 + static_cast<int>(random() % (round % 6 == 0 ? 700 : 20));
      INFO(rows << " x " << depth << " x " << columns);
      const std::vector<float> a = draw(random, rows * depth);
      const std::vector<float> b = draw(random, depth * columns);
      const std::vector<float> bias = draw(random, columns);
      const auto transposed = [](const std::vector<float>& values, std::size_t width) {
        std::vector<float> result(values.size());
        for (std::size_t i = 0; i < values.size(); ++i)
          result[i % width * (values.size() / width) + i / width] = values[i];
        return result;
      };

      std::vector<float> panels(depth * round_up(columns, kernels.panel_width), not_a_number);
      std::vector<float> plain((rows + 1) * (columns + 1), 7);
      std::vector<float> tiled = plain;
      const Panels packed{panels.data(), depth};
      kernels.pack_panels({{b.data(), columns}}, {0, depth}, columns, packed);
      kernels.multiply(
          {rows, columns, depth, {a.data(), depth}, packed, {plain.data(), columns + 1}, {bias.data(), 0}});

      std::vector<float> tiles(depth * round_up(rows, kernels.tile_height), not_a_number);
      std::fill(panels.begin(), panels.end(), not_a_number);
      kernels.pack_transposed_panels({transposed(b, columns).data(), depth}, columns, packed);
      kernels.pack_tiles({{transposed(a, depth).data(), rows}}, depth, rows, tiles.data(), nullptr);
      kernels.multiply({rows,
                        columns,
                        depth,
                        {tiles.data()},
                        packed,
                        {tiled.data(), columns + 1},
                        {bias.data(), 0},
                        0,
                        true});
      CHECK((plain == tiled));

      int wrong = 0;
      for (int row = 0; row <= rows; ++row) {
        for (int column = 0; column <= columns; ++column) {
          const bool inside = row < rows && column < columns;
          double exact = inside ? bias[column] : 7;
          for (int k = 0; k < depth && inside; ++k)
            exact += double{a[row * depth + k]} * b[k * columns + column];
          wrong += std::abs(plain[row * (columns + 1) + column] - exact) < 2e-7 * (depth + 1) ? 0 : 1;
        }
      }
      CHECK(wrong == 0);
    }
  });
}
