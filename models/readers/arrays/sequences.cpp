#include <cmath>
#include <limits>
#include <numeric>

#include "arrays/array_values.hpp"
#include "readers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

std::string shape_of(const ArrayView& array) { return concat('[', array.shape(), ']'); }

/// Gives a file's arrays their roles: the input x, the targets y, and the lengths.
class ArrayRoles {
 public:
  ArrayRoles(const std::filesystem::path& file, const DataOptions& options, Labels labels)
      : file_(file),
        options_(options),
        labels_(labels),
        task_(task_named(options.task)),
        arrays_(file),
        taken_(arrays_.names().size()),
        data_{.options = options} {}

  SequenceData run() {
    find_arrays();
    if (x_.size() == 0 || x_.array().is_text() || x_.shape().empty() || x_.shape().size() > 3) {
      fail("the input has the shape ", shape_of(x_),
           ", but must hold numbers as [sequences, steps, features], [steps, features] or [steps].");
    }
    if (task_ == TaskKind::none) task_ = infer_task();
    data_.options.task = name_of(task_);
    if (!y_) take_target_columns();
    if (!y_ && (labels_ == Labels::required || task_ == TaskKind::forecast)) {
      fail(
          "there are no targets. Add an array \"y\" to a .npz file, or pass --target with a column's number "
          "or another .npy file.");
    }
    lay_out_steps();
    const bool has_labels = task_ == TaskKind::classify || task_ == TaskKind::ctc;
    if (y_ && !has_labels) take_targets(*y_);
    const std::vector<std::uint32_t> padded_starts = data_.starts;
    drop_padding(padded_starts);
    if (y_ && has_labels) take_labels(*y_, padded_starts);
    name_future_columns();

    // The targets go first, as they may be columns of the array whose memory the inputs take over.
    if (targets_) {
      targets_->centre(data_.targets, task_ == TaskKind::forecast, file_.string(), data_.warnings);
      targets_->unpack(data_.targets, !inputs_);
    }
    if (inputs_) {
      inputs_->centre(data_.inputs, false, file_.string(), data_.warnings);
      inputs_->unpack(data_.inputs, true);
    }
    return std::move(data_);
  }

 private:
  [[noreturn]] void fail(const auto&... message) const { fail_at(file_.string(), 0, message...); }
  void warn(const auto&... message) { data_.warnings.push_back(concat(file_, ": ", message...)); }

  /// Claims the first array without a role whose name suits.
  std::optional<std::size_t> take_if(const auto& suits) {
    for (std::size_t i = 0; i < taken_.size(); ++i) {
      if (taken_[i] || !suits(arrays_.names()[i])) continue;
      taken_[i] = true;
      return i;
    }
    return std::nullopt;
  }

  /// Claims the array that the option names, or else the first with one of the usual names.
  std::optional<std::size_t> take(const std::vector<std::string>& option,
                                  std::initializer_list<std::string_view> usual) {
    auto found = take_if([&](const std::string& name) { return option.size() == 1 && name == option[0]; });
    const bool may_guess = option.empty() || labels_ == Labels::optional || parse_digits(option[0]);
    for (const std::string_view wanted : usual) {
      if (!found && may_guess)
        found = take_if([&](const std::string& name) { return lower(name) == wanted; });
    }
    return found;
  }

  /// "y_train.npy" beside "x_train.npy", or "train_y.npy" beside "train_x.npy".
  std::optional<std::filesystem::path> companion() const {
    const std::string stem = file_.stem().string();
    for (const std::size_t at : {std::size_t{0}, stem.size() - 1}) {
      if (to_lower(stem[at]) != 'x' || (stem.size() > 1 && is_letter(stem[at == 0 ? 1 : at - 1]))) continue;
      for (const char* letter : {"y", "Y"}) {
        auto path = file_.parent_path() / (std::string(stem).replace(at, 1, letter) + ".npy");
        if (std::error_code ignored; std::filesystem::exists(path, ignored)) return path;
      }
    }
    return std::nullopt;
  }

  void find_arrays() {
    const std::vector<std::string>& names = arrays_.names();
    const bool is_archive = arrays_.is_archive();
    const auto lengths = take({}, {"lengths", "length", "lens", "seq_len", "x_lengths", "input_lengths"});
    const auto y = take(options_.target, {"y", "labels", "label", "targets", "target", "transcripts",
                                          "y_train", "outputs", "arr_1"});
    auto x = take(options_.features,
                  {"x", "features", "inputs", "input", "data", "sequences", "x_train", "arr_0"});
    if (!x && std::count(taken_.begin(), taken_.end(), false) == 1 &&
        (options_.features.empty() || !is_archive || labels_ == Labels::optional))
      x = take_if([](const std::string& /*name*/) { return true; });
    if (!x)
      fail("it is not clear which array is the input. Name one of ", quote_list(names), " with --features.");
    x_ = ArrayView(arrays_.array(*x), options_);
    if (is_archive) data_.options.features = {names[*x]};
    if (y) {
      y_ = ArrayView(arrays_.array(*y), options_);
      data_.options.target = {names[*y]};
      has_transcripts_ = lower(names[*y]) == "transcripts";
    }

    const bool names_a_file = options_.target.size() == 1 && options_.target[0].ends_with(".npy");
    const auto beside =
        is_archive || y_ || (!options_.target.empty() && !names_a_file) ? std::nullopt : companion();
    if (beside || (names_a_file && labels_ == Labels::required)) {
      const std::filesystem::path path = beside ? *beside : std::filesystem::path(options_.target[0]);
      y_ = ArrayView(NumpyFile(path).array(0), options_);
      warn("the targets come from ", path.string(), ".");
    } else if (!y_ && !options_.target.empty() && !parse_digits(options_.target[0]) &&
               labels_ == Labels::required) {
      fail("there is no array ", quote(options_.target[0]), " for --target among ", quote_list(names), ".");
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!taken_[i]) warn("the array ", quote(names[i]), " is left out.");
    }
    if (lengths) take_lengths(arrays_.array(*lengths));
  }

  void take_lengths(const NumpyArray& lengths) {
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      double length = -1;
      if (!lengths.is_text()) lengths.read(i, 1, &length);
      if (!(length >= 0 && length < 2e9 && length == std::floor(length)))
        fail("the length ", quote(lengths.text(i)), " is not a number of steps.");
      lengths_.push_back(static_cast<std::uint32_t>(length));
    }
  }

  TaskKind infer_task() const {
    if (options_.horizon > 0 || !options_.future.empty()) return TaskKind::forecast;
    if (!y_)
      return options_.target.empty() ? (x_.shape().size() == 3 ? TaskKind::classify : TaskKind::forecast)
                                     : TaskKind::regress;
    if (has_transcripts_) return TaskKind::ctc;
    if (y_->array().is_text() || is_one_hot(*y_)) return TaskKind::classify;
    if (y_->size() != (lengths_.empty() ? x_.shape()[0] : lengths_.size()) || x_.shape().size() < 2)
      return TaskKind::regress;
    if (y_->array().is_integer()) return TaskKind::classify;
    std::vector<double> distinct;
    for (std::size_t i = 0; i < y_->size(); ++i) {
      const double value = y_->number(i);
      if (std::isnan(value)) continue;
      if (value != std::floor(value)) return TaskKind::regress;
      distinct.push_back(value);
    }
    std::ranges::sort(distinct);
    distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
    return distinct.size() * 2 <= y_->size() ? TaskKind::classify : TaskKind::regress;
  }

  bool is_one_hot(const ArrayView& y) const {
    const std::vector<std::size_t>& shape = y.shape();
    if (y.array().is_text() || shape.size() != 2 || shape[1] < 2 || x_.shape().size() < 2 ||
        shape[1] == x_.shape()[1])
      return false;
    for (std::size_t i = 0, ones = 0; i < y.size(); ++i) {
      const double value = y.number(i);
      ones += value == 1;
      if ((value != 0 && value != 1) || ((i + 1) % shape[1] == 0 && ones != (i + 1) / shape[1])) return false;
    }
    return true;
  }

  /// Without an array of their own, the targets are columns of the input's last axis.
  void take_target_columns() {
    if (x_.shape().size() == 1) x_ = x_.columns({0});
    const std::size_t width = x_.shape().back();
    if (task_ == TaskKind::forecast && options_.format == "ucr" && x_.shape().size() == 2) {
      y_ = x_;
      x_ = x_.columns({});
      has_series_in_rows_ = true;
      return;
    }
    if (task_ != TaskKind::classify && width > data_limits::columns && options_.format != "ucr")
      fail("there are more than the limit of 65536 features a step.");
    std::vector<bool> is_target(width, task_ == TaskKind::forecast && options_.target.empty());
    for (const std::string& name : options_.future) is_target[column_index(name, "--future ", width)] = false;
    const bool is_ucr = task_ == TaskKind::classify && x_.shape().size() == 2 && options_.target.empty() &&
                        labels_ == Labels::required;
    if (is_ucr) is_target[0] = true;
    for (const std::string& name : options_.target) {
      // To predict from, a file may come without its targets; then it is as wide as the inputs alone.
      if (labels_ == Labels::optional && task_ != TaskKind::forecast &&
          (column_number(name) == 0 || options_.features.size() == width))
        return;
      is_target[column_index(name, "--target ", width)] = true;
    }
    std::vector<std::size_t> inputs, targets;
    for (std::size_t i = 0; i < width; ++i) (is_target[i] ? targets : inputs).push_back(i);
    if (targets.empty()) return;
    if (inputs.empty() && task_ != TaskKind::forecast) fail("no column is left as input.");
    y_ = x_.columns(std::move(targets));
    x_ = x_.columns(std::move(inputs));
    if (task_ == TaskKind::classify) return;
    data_.options.target.clear();
    data_.options.features.clear();
    for (std::size_t i = 0; i < width; ++i) {
      (is_target[i] ? data_.targets : data_.inputs).columns.push_back({concat(i + 1)});
      (is_target[i] ? data_.options.target : data_.options.features).push_back(concat(i + 1));
    }
  }

  std::size_t column_index(const std::string& name, std::string_view option, std::size_t width) const {
    const std::size_t number = column_number(name);
    if (number < 1 || number > width)
      fail(option, quote(name), " is not among the ", counted(width, "column"), " of the array.");
    return number - 1;
  }

  void name_future_columns() {
    for (std::string& name : data_.options.future) {
      const std::string number = concat(column_number(name));
      if (std::ranges::count(data_.inputs.columns, number, &Column::name) == 0)
        fail("--future ", quote(name), " is not the number of an input column.");
      name = number;
    }
  }

  void lay_out_steps() {
    const std::vector<std::size_t>& shape = has_series_in_rows_ && y_ ? y_->shape() : x_.shape();
    const bool packed =
        shape.size() < 3 && std::accumulate(lengths_.begin(), lengths_.end(), std::size_t{0}) == shape[0];
    const bool alike =
        y_ && y_->shape() == shape && data_.targets.columns.empty() && shape.size() == 2 && shape[1] > 16;
    const bool is_stream =
        task_ == TaskKind::classify && options_.per_step.value_or(false) && (!y_ || y_->shape() != shape);
    const bool row_each =
        shape.size() == 2 && !packed && !is_stream &&
        (task_ == TaskKind::classify || alike || !lengths_.empty() || options_.format == "ucr");
    const std::size_t width = has_series_in_rows_ ? 0 : row_each || shape.size() == 1 ? 1 : shape.back();
    if (width > data_limits::columns) fail("there are more than the limit of 65536 features a step.");
    const bool is_padded = !packed && (shape.size() == 3 || row_each);
    if (shape[0] * (is_padded ? shape[1] : 1) > std::numeric_limits<std::uint32_t>::max())
      fail("there are more than the limit of 4,294,967,295 steps. Use a part of the file.");
    if (packed) {
      for (const std::uint32_t length : std::exchange(lengths_, {}))
        data_.starts.push_back(data_.starts.back() + length);
    } else if (is_padded) {
      for (std::size_t i = 1; i <= shape[0]; ++i)
        data_.starts.push_back(static_cast<std::uint32_t>(i * shape[1]));
    } else {
      data_.starts.push_back(static_cast<std::uint32_t>(shape[0]));
      if (width > 16)
        warn("the input ", shape_of(x_),
             " is read as one sequence. If each row is one, add a last axis of size 1.");
    }
    if (row_each) data_.options.format = "ucr";
    const auto is_too_long = [&](std::uint32_t length) { return length > data_.length(0); };
    if (!lengths_.empty() &&
        (lengths_.size() != data_.sequences() || std::ranges::any_of(lengths_, is_too_long))) {
      fail("the lengths don't fit the input ", shape_of(x_),
           ". Give one a sequence, none above the number of steps.");
    }
    if (data_.inputs.columns.empty()) data_.inputs.columns = numbered_columns(width);
    if (x_.size() != data_.starts.back() * data_.inputs.width()) {
      fail("a row of the input ", shape_of(x_),
           " is a sequence, so --target can't name its columns. Add an array \"y\".");
    }
    if (width > 0) data_.inputs.mapped = inputs_ = std::make_shared<ArrayValues>(x_, width);
  }

  void drop_padding(const std::vector<std::uint32_t>& before) {
    if (lengths_.empty() && data_.sequences() > 1) lengths_ = unpadded_lengths(data_, file_.string());
    for (std::size_t i = 0; i < lengths_.size(); ++i) data_.starts[i + 1] = data_.starts[i] + lengths_[i];
    if (data_.starts == before) return;
    if (inputs_) inputs_->drop_padding(before, data_.starts);
    if (targets_ && data_.targets_per_step) targets_->drop_padding(before, data_.starts);
  }

  [[noreturn]] void fail_to_match(const ArrayView& y, std::string_view needed) const {
    fail("the targets have the shape ", shape_of(y), ", but the input ", shape_of(x_), " needs ", needed,
         ".");
  }

  void take_labels(const ArrayView& y, const std::vector<std::uint32_t>& padded_starts) {
    const std::size_t count = data_.sequences();
    const bool is_ctc = task_ == TaskKind::ctc;
    const auto add = [&](std::size_t index) {
      const bool is_text = y.array().is_text();
      data_.label_ids.push_back(
          !is_text && std::isnan(y.number(index))
              ? SequenceData::no_label
              : data_.labels.add(is_text && !is_ctc ? canonical_label(y.text(index)) : y.text(index)));
    };
    if (y.size() == count) {
      for (std::size_t i = 0; i < count; ++i) add(i);
    } else if (is_one_hot(y) && y.shape()[0] == count) {
      for (std::size_t i = 0; i < y.size(); ++i) {
        if (y.number(i) == 1) data_.label_ids.push_back(data_.labels.add(concat(i % y.shape()[1])));
      }
    } else if (y.size() == padded_starts.back() && !is_ctc && options_.per_step.value_or(true)) {
      data_.labels_per_step = true;
      data_.options.per_step = true;
      for (std::size_t i = 0; i < count; ++i) {
        for (std::size_t step = 0; step < data_.length(i); ++step) add(padded_starts[i] + step);
      }
    } else {
      fail_to_match(y, is_ctc ? "one transcript a sequence"
                              : "one label a sequence or a step. Several labels at once are not supported");
    }
  }

  void take_targets(const ArrayView& y) {
    const std::vector<std::size_t>& shape = y.shape();
    if (y.size() == 0 || y.array().is_text() || shape.empty() || shape.size() > 3)
      fail_to_match(y, "numbers to predict");
    const std::size_t steps = data_.starts.back();
    data_.targets_per_step = shape[0] == steps || (shape.size() > 1 && shape[0] == data_.sequences() &&
                                                   shape[0] * shape[1] == steps);
    if (!data_.targets_per_step &&
        (shape[0] != data_.sequences() || shape.size() > 2 || task_ == TaskKind::forecast)) {
      fail_to_match(y, "targets for each step or for each sequence");
    }
    const std::size_t width = y.size() / (data_.targets_per_step ? steps : data_.sequences());
    if (width > data_limits::columns) fail("there are more than the limit of 65536 targets.");
    if (data_.targets.width() > width) fail_to_match(y, "targets for each step or for each sequence");
    for (std::size_t i = data_.targets.width(); i < width; ++i)
      data_.targets.columns.push_back({width == 1 ? "y" : concat("y", i + 1)});
    data_.targets.mapped = targets_ = std::make_shared<ArrayValues>(y, width);
  }

  const std::filesystem::path& file_;
  const DataOptions& options_;
  Labels labels_;
  TaskKind task_;
  NumpyFile arrays_;
  std::vector<bool> taken_;  ///< By array.
  ArrayView x_;
  std::optional<ArrayView> y_;
  bool has_transcripts_ = false;
  bool has_series_in_rows_ = false;  ///< The whole input is the targets of a forecast, [series, steps].
  std::vector<std::uint32_t> lengths_;
  std::shared_ptr<ArrayValues> inputs_, targets_;
  SequenceData data_;
};

}  // namespace

SequenceData read_array_sequences(const std::filesystem::path& file, const DataOptions& options,
                                  Labels labels) {
  return ArrayRoles(file, options, labels).run();
}

}  // namespace trainer::internal
