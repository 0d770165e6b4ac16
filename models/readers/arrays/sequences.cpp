#include <cmath>
#include <limits>
#include <numeric>

#include <trainer/arrays.hpp>

#include "readers.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

std::string shape_of(const Array& array) {
  std::string text;
  for (const std::size_t size : array.shape) text += concat(text.empty() ? "" : ", ", size);
  return concat("[", text, "]");
}

bool are_whole(const std::vector<float>& values) {
  return std::all_of(values.begin(), values.end(),
                     [](float value) { return !(value != std::floor(value) && value == value); });
}

class Assembly {
 public:
  Assembly(const std::filesystem::path& file, const DataOptions& options, Labels labels)
      : file_(file),
        options_(options),
        labels_(labels),
        arrays_(read_arrays(file)),
        data_{.options = options} {}

  SequenceData run() {
    find_arrays();
    if (x_.values.empty() || x_.shape.empty() || x_.shape.size() > 3) {
      fail(concat("the input has the shape ", shape_of(x_),
                  ", but must hold numbers as [sequences, steps, features], [steps, features] or [steps]."));
    }
    mark_missing(x_.values);
    if (y_) mark_missing(y_->values);
    std::string& task = data_.options.task;
    if (task.empty()) task = infer_task();
    if (!y_) take_target_columns();
    if (!y_ && (labels_ == Labels::required || task == "forecast")) {
      fail(
          "there are no targets. Add an array \"y\" to a .npz file, or pass --target with a column's number "
          "or another .npy file.");
    }
    lay_out_steps();
    if (y_ && (task == "classify" || task == "ctc")) {
      take_labels(*y_);
    } else if (y_) {
      take_targets(*y_);
    }
    if (!lengths_.empty()) {
      shorten_sequences(data_, lengths_);
    } else if (data_.sequences() > 1) {
      trim_padding(data_, file_.string());
    }
    return std::move(data_);
  }

 private:
  [[noreturn]] void fail(std::string_view message) const { fail_at(file_.string(), 0, message); }
  void warn(std::string_view message) { data_.warnings.push_back(concat(file_.string(), ": ", message)); }

  /// Takes out the array that the option names, or else the first with one of the usual names.
  std::optional<Array> take(const std::vector<std::string>& option,
                            std::initializer_list<std::string_view> usual) {
    auto found = std::find_if(arrays_.begin(), arrays_.end(), [&](const Array& array) {
      return option.size() == 1 && array.name == option[0];
    });
    const bool may_guess = option.empty() || labels_ == Labels::optional || parse_digits(option[0]);
    for (const std::string_view name : usual) {
      if (found != arrays_.end() || !may_guess) break;
      found = std::find_if(arrays_.begin(), arrays_.end(),
                           [&](const Array& array) { return lower(array.name) == name; });
    }
    if (found == arrays_.end()) return std::nullopt;
    Array array = std::move(*found);
    arrays_.erase(found);
    return array;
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
    std::vector<std::string> names;
    names.reserve(arrays_.size());
    for (const Array& array : arrays_) names.push_back(array.name);
    const bool is_archive = !names[0].empty();
    const auto lengths = take({}, {"lengths", "length", "lens", "seq_len", "x_lengths", "input_lengths"});
    y_ = take(options_.target,
              {"y", "labels", "label", "targets", "target", "transcripts", "y_train", "outputs", "arr_1"});
    auto x = take(options_.features,
                  {"x", "features", "inputs", "input", "data", "sequences", "x_train", "arr_0"});
    if (!x && arrays_.size() == 1 &&
        (options_.features.empty() || !is_archive || labels_ == Labels::optional))
      x = take({arrays_[0].name}, {});
    if (!x)
      fail(concat("it is not clear which array is the input. Name one of ", quote_list(names),
                  " with --features."));
    x_ = std::move(*x);
    if (is_archive) data_.options.features = {x_.name};
    if (y_) data_.options.target = {y_->name};

    const bool names_a_file = options_.target.size() == 1 && options_.target[0].ends_with(".npy");
    const auto beside =
        is_archive || y_ || (!options_.target.empty() && !names_a_file) ? std::nullopt : companion();
    if (beside || (names_a_file && labels_ == Labels::required)) {
      const std::filesystem::path path = beside ? *beside : std::filesystem::path(options_.target[0]);
      y_ = std::move(read_arrays(path)[0]);
      warn(concat("the targets come from ", path.string(), "."));
    } else if (!y_ && !options_.target.empty() && !parse_digits(options_.target[0]) &&
               labels_ == Labels::required) {
      fail(concat("there is no array ", quote(options_.target[0]), " for --target among ", quote_list(names),
                  "."));
    }
    for (const Array& unused : arrays_) warn(concat("the array ", quote(unused.name), " is left out."));
    for (const float length : lengths ? lengths->values : std::vector<float>()) {
      if (!(length >= 0 && length < 2e9 && length == std::floor(length)))
        fail(concat("the length ", length, " is not a number of steps."));
      lengths_.push_back(static_cast<std::uint32_t>(length));
    }
  }

  void mark_missing(std::vector<float>& values) const {
    const MissingValues missing(options_.missing);
    for (float& value : values) {
      if (std::isinf(value) || missing.matches(value)) value = std::numeric_limits<float>::quiet_NaN();
    }
  }

  std::string infer_task() const {
    if (options_.horizon > 0) return "forecast";
    if (!y_) return options_.target.empty() ? (x_.shape.size() == 3 ? "classify" : "forecast") : "regress";
    if (lower(y_->name) == "transcripts") return "ctc";
    const bool one_each =
        y_->values.size() == (lengths_.empty() ? x_.shape[0] : lengths_.size()) && x_.shape.size() > 1;
    if (!y_->strings.empty() || is_one_hot(*y_)) return "classify";
    if (!one_each || !are_whole(y_->values)) return "regress";
    std::vector<float> distinct = y_->values;
    std::erase_if(distinct, [](float value) { return std::isnan(value); });
    std::sort(distinct.begin(), distinct.end());
    const auto classes =
        static_cast<std::size_t>(std::unique(distinct.begin(), distinct.end()) - distinct.begin());
    return y_->integers || classes * 2 <= y_->values.size() ? "classify" : "regress";
  }

  bool is_one_hot(const Array& y) const {
    return y.shape.size() == 2 && y.shape[1] > 1 && x_.shape.size() > 1 && y.shape[1] != x_.shape[1] &&
           std::all_of(y.values.begin(), y.values.end(),
                       [](float value) { return value == 0 || value == 1; }) &&
           static_cast<std::size_t>(std::count(y.values.begin(), y.values.end(), 1.0F)) == y.shape[0];
  }

  /// Without an array of their own, the targets are columns of the input's last axis.
  void take_target_columns() {
    const std::string& task = data_.options.task;
    if (x_.shape.size() == 1) x_.shape.push_back(1);
    const std::size_t width = x_.shape.back(), rows = x_.values.size() / width;
    std::vector<bool> is_target(width, task == "forecast" && options_.target.empty());
    const bool is_ucr =
        task == "classify" && x_.shape.size() == 2 && options_.target.empty() && labels_ == Labels::required;
    if (is_ucr) is_target[0] = true;
    for (const std::string& name : options_.target) {
      const auto number = static_cast<std::size_t>(parse_digits(name).value_or(0));
      // To predict from, a file may come without its targets; then it is as wide as the inputs alone.
      if (labels_ == Labels::optional && task != "forecast" &&
          (number == 0 || options_.features.size() == width))
        return;
      if (number < 1 || number > width)
        fail(concat("--target ", name, " is not among the ", counted(width, "column"), " of the array."));
      is_target[number - 1] = true;
    }
    const auto targets = static_cast<std::size_t>(std::count(is_target.begin(), is_target.end(), true));
    if (targets == 0) return;
    if (targets == width && task != "forecast") fail("no column is left as input.");

    Array y{.shape = x_.shape};
    y.shape.back() = targets;
    y.values.reserve(rows * targets);
    std::size_t kept = 0;
    for (std::size_t i = 0; i < rows * width; ++i) {
      if (is_target[i % width]) {
        y.values.push_back(x_.values[i]);
      } else {
        x_.values[kept++] = x_.values[i];
      }
    }
    x_.values.resize(kept);
    x_.shape.back() -= targets;
    y_ = std::move(y);
    if (task == "classify") return;
    data_.options.target.clear();
    data_.options.features.clear();
    for (std::size_t i = 0; i < width; ++i) {
      (is_target[i] ? data_.targets : data_.inputs).columns.push_back({concat(i + 1)});
      (is_target[i] ? data_.options.target : data_.options.features).push_back(concat(i + 1));
    }
  }

  void lay_out_steps() {
    const std::vector<std::size_t>& shape = x_.shape;
    const std::string& task = data_.options.task;
    const bool packed =
        shape.size() < 3 && std::accumulate(lengths_.begin(), lengths_.end(), std::size_t{0}) == shape[0];
    const bool alike =
        y_ && y_->shape == shape && data_.targets.columns.empty() && shape.size() == 2 && shape[1] > 16;
    const bool row_each = shape.size() == 2 && !packed &&
                          (task == "classify" || alike || !lengths_.empty() || options_.format == "ucr");
    const std::size_t width = row_each || shape.size() == 1 ? 1 : shape.back();
    if (width > data_limits::columns) fail("there are more than the limit of 65536 features a step.");
    if (packed) {
      for (const std::uint32_t length : std::exchange(lengths_, {}))
        data_.starts.push_back(data_.starts.back() + length);
    } else if (shape.size() == 3 || row_each) {
      for (std::size_t i = 1; i <= shape[0]; ++i)
        data_.starts.push_back(static_cast<std::uint32_t>(i * shape[1]));
    } else {
      data_.starts.push_back(static_cast<std::uint32_t>(shape[0]));
      if (width > 16)
        warn(concat("the input ", shape_of(x_),
                    " is read as one sequence. If each row is one, add a last axis of size 1."));
    }
    if (row_each) data_.options.format = "ucr";
    const auto is_too_long = [&](std::uint32_t length) { return length > data_.length(0); };
    if (!lengths_.empty() && (lengths_.size() != data_.sequences() ||
                              std::any_of(lengths_.begin(), lengths_.end(), is_too_long))) {
      fail(concat("the lengths don't fit the input ", shape_of(x_),
                  ". Give one a sequence, none above the number of steps."));
    }
    if (data_.inputs.columns.empty()) data_.inputs.columns = numbered_columns(width);
    data_.inputs.values = std::move(x_.values);
  }

  [[noreturn]] void fail_to_match(const Array& y, std::string_view needed) const {
    fail(concat("the targets have the shape ", shape_of(y), ", but the input ", shape_of(x_), " needs ",
                needed, "."));
  }

  void take_labels(const Array& y) {
    const std::size_t count = data_.sequences(), items = y.values.size() + y.strings.size();
    if (items != count && !(is_one_hot(y) && y.shape[0] == count)) fail_to_match(y, "one label a sequence");
    for (std::size_t i = 0; i < count; ++i) {
      if (!y.strings.empty()) {
        data_.label_ids.push_back(
            data_.labels.add(data_.options.task == "ctc" ? y.strings[i] : canonical_label(y.strings[i])));
        continue;
      }
      const auto row = y.values.begin() + i * (items / count);
      const float value =
          items == count ? *row : static_cast<float>(std::find(row, y.values.end(), 1.0F) - row);
      data_.label_ids.push_back(std::isnan(value) ? SequenceData::no_label
                                                  : data_.labels.add(format_number(value)));
    }
  }

  void take_targets(Array& y) {
    if (y.values.empty() || y.shape.empty() || y.shape.size() > 3) fail_to_match(y, "numbers to predict");
    const std::size_t steps = data_.starts.back();
    data_.targets_per_step = y.shape[0] == steps || (y.shape.size() > 1 && y.shape[0] == data_.sequences() &&
                                                     y.shape[0] * y.shape[1] == steps);
    if (!data_.targets_per_step &&
        (y.shape[0] != data_.sequences() || y.shape.size() > 2 || data_.options.task == "forecast")) {
      fail_to_match(y, "targets for each step or for each sequence");
    }
    const std::size_t width = y.values.size() / (data_.targets_per_step ? steps : data_.sequences());
    if (width > data_limits::columns) fail("there are more than the limit of 65536 targets.");
    for (std::size_t i = data_.targets.width(); i < width; ++i)
      data_.targets.columns.push_back({width == 1 ? "y" : concat("y", i + 1)});
    data_.targets.values = std::move(y.values);
  }

  const std::filesystem::path& file_;
  const DataOptions& options_;
  Labels labels_;
  std::vector<Array> arrays_;  ///< Those without a role so far.
  Array x_;
  std::optional<Array> y_;
  std::vector<std::uint32_t> lengths_;
  SequenceData data_;
};

}  // namespace

SequenceData read_array_sequences(const std::filesystem::path& file, const DataOptions& options,
                                  Labels labels) {
  return Assembly(file, options, labels).run();
}

}  // namespace trainer::internal
