// When the recurrent operation replays a call. tests/python checks the real graphs' results.
#include "internal/replayer.hpp"

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "support/test.hpp"

namespace {

/// Stands in for a GPU, and counts what it is asked.
class Card {
 public:
  /// Returns the number of the call whose work has run.
  std::uint64_t run(std::uint64_t number) {
    replayer_.run({number}, [this, number] { last_ = number; });
    return last_;
  }

  bool can_capture = true;
  int captures = 0;
  int launches = 0;
  int graphs = 0;

 private:
  struct Recorded final : trainer::internal::Graph {
    Recorded(Card& owner, std::function<void()> queued) : card(owner), work(std::move(queued)) {
      ++card.graphs;
    }
    ~Recorded() override { --card.graphs; }
    void launch() override {
      ++card.launches;
      work();
    }

    Card& card;
    std::function<void()> work;
  };

  std::uint64_t last_ = 0;
  trainer::internal::Replayer replayer_{[this](const std::function<void()>& work) {
    ++captures;
    return can_capture ? std::make_unique<Recorded>(*this, work) : nullptr;
  }};
};

}  // namespace

TEST_CASE("a call is replayed from its second run on, whatever comes between") {
  Card card;
  for (const std::uint64_t number : {1, 2, 1, 2, 1}) CHECK(card.run(number) == number);
  CHECK(card.captures == 2);
  CHECK(card.launches == 3);
  for (std::uint64_t once = 10; once < 3000; ++once) card.run(once);
  CHECK(card.run(2) == 2);
  CHECK(card.captures == 2);
  CHECK(card.launches == 4);
}

TEST_CASE("calls that seldom repeat get few captures, and give way to one that does") {
  Card card;
  for (std::uint64_t run = 0; run < 30000; ++run) card.run(1 + run / 2);
  CHECK(card.captures <= 3 * 64);
  CHECK(card.graphs <= 64);
  for (int run = 0; run < 10002; ++run) card.run(0);
  const int launches = card.launches;
  CHECK(card.run(0) == 0);
  CHECK(card.launches == launches + 1);
}

TEST_CASE("a call whose capture failed runs directly, and is tried ever less often") {
  Card card;
  card.can_capture = false;
  for (int run = 0; run < 100; ++run) {
    card.run(1);
    REQUIRE(card.run(2) == 2);
  }
  CHECK(card.captures == 2 * 4);
  card.can_capture = true;
  for (int run = 0; run < 200; ++run) card.run(1);
  CHECK(card.graphs == 1);
}
