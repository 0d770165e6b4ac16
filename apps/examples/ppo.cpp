// Proximal policy optimisation balances a pole on a cart whose velocities are hidden, so the policy must
// remember. It acts through a StreamingPredictor, and learns on stretches that start from the predictor's
// state and reset where an episode does.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <span>
#include <vector>

#include <trainer/trainer.hpp>

namespace {

using trainer::Tensor;

constexpr int carts = 32, steps = 32, rows = carts * steps, longest_episode = 500;
constexpr int outputs = 3;  // the scores of pushing left and right, and the value

/// The usual cart and pole, at 50 steps a second.
struct Cart {
  explicit Cart(trainer::Random& random)
      : angle(0.1 * random.uniform() - 0.05), spin(0.1 * random.uniform() - 0.05) {}

  /// False once the pole has fallen, or the cart has left the track.
  bool push(bool right) {
    const double force = ((right ? 10 : -10) + 0.05 * spin * spin * std::sin(angle)) / 1.1;
    const double turn =
        (9.8 * std::sin(angle) - std::cos(angle) * force) / (2.0 / 3 - std::pow(std::cos(angle), 2) / 22);
    place += 0.02 * speed, speed += 0.02 * (force - turn * std::cos(angle) / 22);
    angle += 0.02 * spin, spin += 0.02 * turn;
    return std::abs(place) < 2.4 && std::abs(angle) < 0.21;
  }

  double angle, spin, place = 0, speed = 0;
  int age = 0;
};

float chance_of(int action, const float* scores) {
  return 1 / (1 + std::exp(scores[1 - action] - scores[action]));
}

}  // namespace

int main() try {
  trainer::Model model(trainer::Context{});
  model.add<trainer::Lstm>({.input = 2, .hidden = 32, .resets = "resets", .initial_state = "state"});
  model.add<trainer::Linear>({.input = 32, .output = outputs});
  auto& heads = model.add<trainer::Concat>();
  trainer::Sequential &policy = heads.branch(), &critic = heads.branch();
  policy.add<trainer::Slice>({.first = 0, .count = 2});
  policy.add<trainer::Output>({"policy"});
  critic.add<trainer::Slice>({.first = 2, .count = 1});
  critic.add<trainer::Output>({"value"});

  trainer::Heads loss;
  loss.add(trainer::Weighted(trainer::CrossEntropy{}), {.output = "policy", .target = "actions"});
  loss.add(trainer::MeanSquaredError{}, {.output = "value", .target = "returns"});
  trainer::Trainer training(model, loss, trainer::Adam{.rate = 3e-3}, {.clip = 0.5});
  const trainer::StreamingModel weights(model);
  trainer::StreamingPredictor actor(weights, carts);

  const Tensor seen({steps + 1, carts, 2}), before({steps + 1, carts, outputs}),
      state({carts, weights.state_size()});
  const Tensor resets({steps + 1, carts}, trainer::DType::int32),
      actions({steps, carts}, trainer::DType::int32);
  const Tensor returns({steps, carts, 1}), factors({steps, carts, 1});
  std::int32_t *reset = resets.data<std::int32_t>(), *action = actions.data<std::int32_t>();
  trainer::Batch batch({seen.slice(0, steps)});
  batch.set("resets", {resets.slice(0, steps)}).set("state", {state});
  batch.set("actions", {actions}).set("returns", {returns}).set("weights", {factors});

  trainer::Random random(1);
  std::vector<Cart> world(carts, Cart(random));
  double episode = 20;  // a running mean of their lengths
  int round = 0;
  for (; round < 1000 && episode < 200; ++round) {
    for (int b = 0; b < carts; ++b) actor.get_state(state.slice(b, 1).values(), b);
    const auto look = [&](trainer::StreamingPredictor& predictor, int t) {
      for (int b = 0; b < carts; ++b) {
        seen.data()[2 * (t * carts + b)] = static_cast<float>(world[b].place);
        seen.data()[2 * (t * carts + b) + 1] = static_cast<float>(20 * world[b].angle);
      }
      predictor.run(seen.slice(t, 1).values(), before.slice(t, 1).values());
    };
    for (int row = 0; row < rows; ++row) {
      if (row % carts == 0) look(actor, row / carts);
      Cart& cart = world[row % carts];
      action[row] = random.uniform() < chance_of(1, before.data() + outputs * row) ? 1 : 0;
      reset[row + carts] = !cart.push(action[row] == 1) || ++cart.age == longest_episode ? 1 : 0;
      if (reset[row + carts] == 0) continue;
      episode += (cart.age - episode) / 50;
      cart = Cart(random);
      actor.reset(row % carts);
    }
    trainer::StreamingPredictor ahead = actor;
    look(ahead, steps);

    // Generalised advantages. Each step earns 0.02, so that values lie between 0 and 1.
    std::vector<float> advantages(rows + carts);
    const auto value = [&](int row) { return before.data()[outputs * row + 2]; };
    float mean = 0;
    for (int row = rows - 1; row >= 0; --row) {
      const float future = reset[row + carts] != 0 ? 0 : value(row + carts) + 0.9F * advantages[row + carts];
      returns.data()[row] = 0.02F + 0.98F * future;
      advantages[row] = returns.data()[row] - value(row);
      mean += advantages[row] / rows;
    }
    // The clipped objective's gradient is that of a cross-entropy whose weight is the advantage times the
    // ratio of the chances, or 0 where that ratio has moved far enough.
    for (int epoch = 0; epoch < 6; ++epoch) {
      const Tensor now = model.predict(batch);
      for (int row = 0; row < rows; ++row) {
        const float advantage = advantages[row] - mean;
        const float ratio = chance_of(action[row], now.data() + outputs * row) /
                            chance_of(action[row], before.data() + outputs * row);
        factors.data()[row] = (advantage > 0 ? ratio < 1.2F : ratio > 0.8F) ? advantage * ratio : 0;
      }
      training.step(batch);
    }
    weights.update(model);
  }
  std::printf("after %d rounds, episodes last %.0f steps; at random they last about 20\n", round, episode);
  return episode >= 200 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
