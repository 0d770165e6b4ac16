#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <trainer/batch.hpp>
#include <trainer/gather.hpp>

namespace trainer {

namespace detail {
class WindowSchedule;
}

/// Seeded random numbers that don't depend on the standard library's distributions.
class TRAINER_API Random {
 public:
  /// Each `stream` of one seed is independent of the others.
  explicit Random(std::uint64_t seed, std::uint64_t stream = 0);

  std::uint64_t bits();
  /// From 0 to count - 1.
  std::size_t below(std::size_t count);
  /// From 0 up to, but not including, 1.
  double uniform();
  double normal();
  /// 0 to count - 1 in a random order.
  std::vector<std::size_t> permutation(std::size_t count);
  /// Hands the next `count` draws of uniform() to a Gather, as noise of that width around 0.
  UniformNoise uniform_noise(double width, std::uint64_t count);

 private:
  std::uint64_t key_;
  std::uint64_t drawn_ = 0;
};

/// One pass over a data set.
struct Epoch {
  int batch_size = 32;
  bool training = false;   ///< Only training shuffles and adds noise.
  std::uint64_t seed = 0;  ///< Differs from epoch to epoch.
};

/// A source of batches. Most derive from Examples instead, which shuffles for them.
///
/// A batch must depend only on the Epoch and its index, since a resumed run starts at any index. The
/// members are called on the thread that calls fit. To have batches gathered on the device or by several
/// threads, give them deferred tensors (see <trainer/gather.hpp>).
class TRAINER_API Dataset {
 public:
  virtual ~Dataset() = default;

  /// Begins an epoch and returns its number of batches.
  virtual std::size_t start(const Epoch& epoch) = 0;
  /// Its tensors must stay valid until the next call.
  virtual Batch batch(std::size_t index) = 0;
  /// After start(): a batch at least as large as any other, for Trainer::reserve. By default the first.
  virtual Batch largest() { return batch(0); }

  /// The same two for a caller that only runs the batch, as fit does. A data set whose batch() promises
  /// elements can give deferred tensors here.
  virtual Batch deferred_batch(std::size_t index) { return batch(index); }
  virtual Batch deferred_largest() { return largest(); }
};

/// Independent examples: shuffled for training, and in their own order otherwise.
class TRAINER_API Examples : public Dataset {
 public:
  virtual std::size_t size() const = 0;
  /// The batch of these examples. `noise` is for augmentation, and null outside training.
  virtual Batch gather(std::span<const std::size_t> examples, Random* noise) = 0;
  /// Where examples differ in length, this lets training take its memory before the first step.
  virtual int steps(std::size_t /*example*/) const { return 1; }

  std::size_t start(const Epoch& epoch) final;
  Batch batch(std::size_t index) final;
  Batch largest() override;

 private:
  friend class InMemoryDataset;

  std::span<const std::size_t> examples_of(std::size_t index) const;
  std::vector<std::size_t> largest_examples() const;

  Epoch epoch_;
  std::vector<std::size_t> order_;
};

/// Examples copied into host memory. Each field of an example is a host tensor: float [steps, features],
/// int32 [steps], or int32 [steps, letters]. A label or other value for a whole sequence has one step.
///
/// On a GPU, fit keeps a copy there if it fits. A subclass is fed through its gather() instead, and has the
/// same speed if that returns deferred_gather().
class TRAINER_API InMemoryDataset : public Examples {
 public:
  using Field = std::pair<std::string, Tensor>;

  /// Without a target, the examples serve for prediction.
  void add(const Tensor& input, const Tensor& target = {});
  void add(const Tensor& input, std::int32_t label);
  /// All examples must have the same fields, in the same order.
  void add_fields(const std::vector<Field>& fields);

  std::size_t size() const final;
  /// Pads floats with 0 and ids with -1. Its tensors are new, so an override may change them.
  Batch gather(std::span<const std::size_t> examples, Random* noise) override;
  /// Of the first field.
  int steps(std::size_t example) const final;
  Batch largest() override;
  Batch deferred_batch(std::size_t index) override;
  Batch deferred_largest() override;
  /// What this class's gather() gives, in deferred tensors.
  Batch deferred_gather(std::span<const std::size_t> examples) const;

  /// Steps `first` to `first + count` of an example, or as many of them as each field has.
  struct Piece {
    std::size_t example = 0;
    int first = 0;
    int count = 0;
  };
  Batch cut(std::span<const Piece> pieces) const;

 private:
  friend class WindowedDataset;

  struct Storage;
  struct Column {
    std::string name;
    Shape shape;                       // of the first example
    std::shared_ptr<Storage> storage;  // has room for more rows than the table
    RowTable table;
    std::vector<std::size_t> starts;  // in steps; one more than there are examples
    std::size_t longest = 0;          // the example with the most steps

    int steps(std::size_t example) const { return static_cast<int>(starts[example + 1] - starts[example]); }
  };

  void check_example(const std::vector<Field>& fields) const;
  Batch deferred_cut(std::span<const Piece> pieces) const;
  template <class Make>
  Batch with_longest_fields(Batch largest, const Make& make) const;

  std::vector<Column> columns_;
};

/// Long examples in consecutive windows, for layers that carry their state (`carried_sequences` must be at
/// least the batch size). Each place in the batch goes through one example after another, and the field
/// "restart" marks where one begins. A place with nothing left has length 0. An example that
/// takes several windows must have as many steps in each of its fields.
class TRAINER_API WindowedDataset final : public Dataset {
 public:
  WindowedDataset(std::shared_ptr<const InMemoryDataset> examples, int steps);

  std::size_t start(const Epoch& epoch) override;
  Batch batch(std::size_t index) override;
  Batch largest() override;
  Batch deferred_batch(std::size_t index) override;
  Batch deferred_largest() override;
  /// What each place of that batch holds.
  std::vector<InMemoryDataset::Piece> pieces(std::size_t index) const;

 private:
  Batch assemble(std::span<const InMemoryDataset::Piece> pieces) const;

  std::shared_ptr<const InMemoryDataset> examples_;
  int steps_;
  std::shared_ptr<const detail::WindowSchedule> schedule_;
};

}  // namespace trainer
