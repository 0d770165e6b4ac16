#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>

#include "options.hpp"

namespace cli {
namespace {

/// Declares options under one heading of the help.
class Group {
 public:
  Group(CLI::App& app, const char* heading) : app_(app), heading_(heading) {}

  template <class T>
  CLI::Option* add(const char* name, T& value, const char* placeholder, const char* help) const {
    CLI::Option* option = app_.add_option(name, value, help)->group(heading_)->option_text(placeholder);
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    } else {
      option->allow_extra_args(false);
    }
    // The library takes -1 and "" for "not given", which a user never means.
    if constexpr (std::is_arithmetic_v<T>) option->check(refuse_negative);
    return option;
  }
  template <class Path>
  CLI::Option* file(const char* name, Path& value, const char* placeholder, const char* help) const {
    return app_
        .add_option_function<std::string>(
            name, [&value](const std::string& given) { value = given; }, help)
        ->group(heading_)
        ->option_text(placeholder)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->check(refuse_empty);
  }
  CLI::Option* flag(const char* name, bool& value, const char* help) const {
    return app_.add_flag(name, value, help)->group(heading_);
  }

 private:
  static std::string refuse_empty(const std::string& text) { return text.empty() ? "is empty" : ""; }
  static std::string refuse_negative(const std::string& text) {
    return text.starts_with('-') ? "can't be negative, as " + text + " is" : refuse_empty(text);
  }

  CLI::App& app_;
  const char* heading_;
};

std::string refuse_zero(const std::string& text) {
  return text.find_first_not_of('0') == std::string::npos ? "must be at least 1" : "";
}

void add_machine(CLI::App& app, MachineOptions& machine) {
  const Group group(app, "Machine");
  group.add("--device", machine.device, "NAME", "auto, cpu, cuda or cuda:N");
  group.add("--engine", machine.engine, "NAME", "On a GPU: auto, cudnn or fused");
  group.add("--precision", machine.precision, "NAME", "On a GPU: auto, fp32, tf32, bf16 or fp16");
  group.add("--memory-limit", machine.memory_limit, "SIZE", "Such as 2GiB; larger batches run in parts");
  group.add("--threads", machine.threads, "N", "CPU threads; all by default");
}

void add_output(CLI::App& app, Options& options) {
  const Group group(app, "Output");
  group.flag("--json", options.json, "Print the result as one JSON object");
  group.flag("--quiet", options.quiet, "Show no progress, only warnings and errors");
  group.flag("--verbose", options.verbose, "Show the library's debug messages too");
}

void add_reading(CLI::App& app, trainer::DataOptions& reading) {
  const Group group(app, "Data (inferred from the file where it is plain)");
  group.add("--task", reading.task, "NAME", "tag, classify, forecast, regress, lm or ctc");
  group.add("--format", reading.format, "NAME",
            "conllu, columns, sentences, text, table, ucr, ts, npy or npz");
  group.add("--target", reading.target, "A,B", "The columns to predict: names, or numbers from 1")
      ->delimiter(',');
  group.add("--features", reading.features, "A,B", "The only columns to read as input")->delimiter(',');
  group.add("--ignore", reading.ignore, "A,B", "Columns to leave out")->delimiter(',');
  group.add("--time", reading.time, "A,B", "The column or columns that give the time, or none")
      ->delimiter(',');
  group.add("--id", reading.id, "COLUMN", "The column that names each row's sequence, or none");
  group.add("--text", reading.text, "COLUMN", "The column that holds the text to classify");
  group.add("--categories", reading.categories, "A,B", "Columns whose numbers are categories")
      ->delimiter(',');
  group.add("--missing", reading.missing, "VALUE", "Another spelling of a missing value; may be repeated");
  group.add("--delimiter", reading.delimiter, "CHAR", "One character, tab or space");
  group.add("--decimal", reading.decimal, "CHAR", "The decimal mark: . or ,");
  group.add("--date-format", reading.date_format, "FORMAT", "dmy, mdy, ymd, or a pattern such as %d/%m/%Y");
  group.add("--encoding", reading.encoding, "NAME", "utf-8, utf-16, windows-1252 or latin-1");
  app.add_flag_function(
         "--header,!--no-header", [&reading](std::int64_t count) { reading.header = count > 0; },
         "Whether a table starts with column names")
      ->group("Data (inferred from the file where it is plain)");
}

void add_examples(CLI::App& app, trainer::DataOptions& reading) {
  const Group group(app, "Examples");
  group.add("--window", reading.window, "N", "Steps that the model sees at once")->check(refuse_zero);
  group.add("--horizon", reading.horizon, "N", "Steps to forecast")->check(refuse_zero);
  group.add("--split", reading.split, "A,B,C", "Training, validation and test parts: fractions or counts")
      ->delimiter(',');
  group.add("--burn-in", reading.burn_in, "N", "Steps that only warm up a regression's state");
  group.flag("--whiten", reading.whiten, "Decorrelate numeric inputs");
}

void add_settings(CLI::App& app, trainer::TrainJob& job) {
  trainer::Settings& settings = job.settings;
  const Group model(app, "Model (each task has its own defaults)");
  model.add("--model", settings.model, "NAME", "lstm, bilstm, gru or bigru");
  model.add("--layers", settings.layers, "N", "Recurrent layers");
  model.add("--hidden", settings.hidden, "N", "The width of each layer and direction");
  model.add("--embedding", settings.embedding, "N", "The width of a word's or character's vector");
  model.add("--spelling", settings.spelling, "N",
            "The width of the BiLSTM over each word's letters; 0 for none");
  model.add("--projection", settings.projection, "N", "Project an LSTM's output to this width");
  model.flag("--crf", settings.crf, "Tagging: pick a sentence's tags together, as valid BIO");
  model.add("--dropout", settings.dropout, "X", "The share of each layer's output to drop");
  model.add("--dropout-mask", settings.dropout_mask, "NAME", "step, or sequence for one mask over all steps");
  model.add("--weight-dropout", settings.weight_dropout, "X", "The share of recurrent weights to drop");
  model.add("--word-dropout", settings.word_dropout, "X",
            "Hide a word seen n times with probability X/(X+n)");
  model.add("--init", settings.init, "NAME", "Recurrent weights: uniform or orthogonal");
  model.file("--vectors", settings.vectors, "FILE", "Word vectors in GloVe or word2vec text form");
  model.file("--from", job.from, "MODEL", "Start from this model, or from a PyTorch state_dict");
  model.add("--from-prefix", job.from_prefix, "TEXT", "What the state_dict's keys start with");

  const Group training(app, "Training");
  training.add("--epochs", settings.epochs, "N", "Passes over the training data");
  training.add("--batch", settings.batch, "N", "Sequences a step");
  training.add("--lr", settings.rate, "X", "The learning rate");
  training.add("--optimizer", settings.optimizer, "NAME", "adam, adamw, or sgd (with momentum 0.9)");
  training.add("--weight-decay", settings.weight_decay, "X", "As in PyTorch's optimizers");
  training.add("--schedule", settings.schedule, "NAME", "constant, cosine or plateau");
  training.add("--warmup", settings.warmup, "EPOCHS", "Raise the rate from 0 over this many epochs");
  training.add("--clip", settings.clip, "X", "The largest norm of the gradient; 0 for no clipping");
  training.add("--class-weights", settings.class_weights, "LIST", "balanced, or LABEL=WEIGHT,...")
      ->delimiter(',');
  training.add("--patience", settings.patience, "N", "Stop after N epochs without improvement");
  training.add("--seed", settings.seed, "N", "Of the first weights, the splits, the order and dropout");
}

void add_decoding(CLI::App& app, trainer::Settings& settings) {
  Group(app, "Decoding").add("--beam", settings.beam, "N", "CTC: prefixes to keep; 1 takes each step's best");
}

void add_model(CLI::App& app, Options& options) {
  app.add_option("MODEL", options.model, "A run folder or a model file")->required();
}

void train(CLI::App& app, Options& options) {
  trainer::TrainJob& job = options.job;
  const Group files(app, "Files");
  files.file("--data", job.data, "FILE", "Training data; without it, a generated tagging task");
  files.file("--valid", job.valid, "FILE", "Validation data; without it, a part of --data");
  files.file("--test", job.test, "FILE", "Test data");
  files.file("--out", job.out, "DIR", "The run folder; by default a new one under runs/");
  files.flag("--resume", job.resume, "Go on from the checkpoint in --out, or in the latest run");
  files.add("--checkpoint-seconds", job.checkpoint_seconds, "X", "The time between checkpoints (30)");
  add_reading(app, job.reading);
  add_examples(app, job.reading);
  add_settings(app, job);
  add_decoding(app, job.settings);
  add_machine(app, options.machine);
  Group(app, "Machine")
      .flag("--distributed", options.distributed, "Under mpirun: share each batch among the ranks");
  Group(app, "Output").flag("--memory-report", options.memory_report, "Show what holds memory at the end");
}

void eval(CLI::App& app, Options& options) {
  add_model(app, options);
  Group(app, "Files").file("--data", options.job.data, "FILE", "Labelled data")->required();
  add_reading(app, options.job.reading);
  add_decoding(app, options.job.settings);
  add_machine(app, options.machine);
}

void predict(CLI::App& app, Options& options) {
  add_model(app, options);
  const Group files(app, "Files");
  files.file("--data", options.job.data, "FILE", "The input, which needs no labels")->required();
  files.file("--output", options.output, "FILE", "Instead of standard output");
  add_reading(app, options.job.reading);
  add_decoding(app, options.job.settings);
  add_machine(app, options.machine);
}

void generate(CLI::App& app, Options& options) {
  add_model(app, options);
  const Group text(app, "Text");
  text.add("--prompt", options.generation.prompt, "TEXT", "What to go on from");
  text.add("--length", options.generation.length, "N", "Characters to write (500)");
  text.add("--temperature", options.generation.temperature, "X", "Lower is safer; 0 takes the likeliest (1)");
  text.add("--seed", options.generation.seed, "N", "Of the draws");
  add_machine(app, options.machine);
}

void export_model(CLI::App& app, Options& options) {
  add_model(app, options);
  const Group files(app, "Files");
  files.add("--format", options.format, "NAME", "torch (a state_dict in safetensors) or onnx")
      ->required()
      ->check([](const std::string& name) {
        return name == "torch" || name == "onnx" ? "" : "must be torch or onnx";
      });
  files.file("--output", options.output, "FILE", "The file to write")->required();
}

void inspect(CLI::App& app, Options& options) {
  Group(app, "Files").file("--data", options.job.data, "FILE", "The file to look at")->required();
  add_reading(app, options.job.reading);
  add_examples(app, options.job.reading);
}

void add_shape(CLI::App& app, trainer::bench::ShapeOptions& shape) {
  const Group group(app, "Shape (a number overrides the named shape's)");
  group.add("--shape", shape.shape, "NAME",
            "headline, headline-uni, tagger, sensor, speech, audio, wide or long");
  group.add("--model", shape.model, "NAME", "lstm, bilstm, gru or bigru");
  group.add("--steps", shape.steps, "N", "The length of the sequences")->check(refuse_zero);
  group.add("--input", shape.input, "N", "Features a step")->check(refuse_zero);
  group.add("--layers", shape.layers, "N", "Recurrent layers")->check(refuse_zero);
  group.add("--hidden", shape.hidden, "N", "The width of each layer and direction")->check(refuse_zero);
  group.add("--batch", shape.batch, "N", "Sequences a step")->check(refuse_zero);
  group.flag("--ragged", shape.ragged, "Random lengths, from a quarter of --steps up");
  group.add("--dropout", shape.dropout, "X", "The share of each layer's output to drop");
  group.flag("--dropout-per-sequence", shape.dropout_per_sequence, "One mask over all steps");
  group.add("--weight-dropout", shape.weight_dropout, "X", "The share of recurrent weights to drop");
}

void bench(CLI::App& app, Options& options) {
  BenchOptions& bench = options.bench;
  app.require_subcommand(1);
  const auto add = [&](const char* name, const char* summary) -> CLI::App& {
    CLI::App& one = *app.add_subcommand(name, summary)->fallthrough();
    one.callback([&bench, name] { bench.name = name; });
    add_machine(one, options.machine);
    return one;
  };

  CLI::App& lstm = add("lstm", "Time forward and backward of a recurrent stack");
  add_shape(lstm, bench.shape);
  Group(lstm, "Run").flag("--whole-step", bench.whole_step, "Time a training step with Adam as well");

  CLI::App& soak = add("soak", "Train for long, and fail if memory grows");
  add_shape(soak, bench.shape);
  const Group run(soak, "Run");
  run.add("--epochs", bench.epochs, "N", "One training step each (1000)");
  run.file("--csv", bench.csv, "FILE", "Write the samples as a table");
  run.file("--svg", bench.svg, "FILE", "Write the samples as a plot");
  run.flag("--memory-report", options.memory_report, "Show what holds memory at the end");

  add("ctc", "Time the CTC loss and its gradient on the shape speech");
  add("allocator", "Time a cached allocation beside the driver's own");
  add("handles", "Measure what many streams, threads and contexts cost");

  const Group sizes(add("linalg", "Time factorisations on the CPU and the GPU"), "Problems");
  sizes.add("--operations", bench.linalg.operations, "A,B", "Those to time; all by default")->delimiter(',');
  sizes.add("--sizes", bench.linalg.sizes, "A,B", "Of the square matrices; 16 to 4096 by default")
      ->delimiter(',');
  sizes.flag("--double", bench.linalg.double_precision, "In double precision");
  sizes.add("--seconds", bench.linalg.seconds, "X", "Leave out what would take longer than this a call (5)");
}

void doctor(CLI::App& app, Options& options) {
  Group(app, "Files")
      .file("--library", options.library, "FILE.so", "Measure what loading this library costs");
  Group(app, "Machine").add("--device", options.machine.device, "NAME", "auto, cpu, cuda or cuda:N");
}

struct Command {
  std::string_view name;
  std::string_view summary;
  void (*declare)(CLI::App& app, Options& options);
};

constexpr Command commands[] = {
    {"train", "Train a model and fill a run folder (the default command)", train},
    {"eval", "Score a model on labelled data", eval},
    {"predict", "Write a model's predictions", predict},
    {"generate", "Write text with a language model", generate},
    {"export", "Write a model for PyTorch or ONNX", export_model},
    {"inspect", "Show how a file is read, without training", inspect},
    {"bench", "Measure speed and memory: lstm, soak, allocator, handles or linalg", bench},
    {"doctor", "Examine the driver and the libraries, and what they cost in memory", doctor},
};

std::string overview() {
  std::string text = "Trains LSTMs and GRUs on the GPU or the CPU.\n\nCommands, each with its own --help:\n";
  for (const Command& command : commands) {
    text.append("  ").append(command.name).append(10 - command.name.size(), ' ').append(command.summary) +=
        '\n';
  }
  return text;
}

/// Takes the command's name out of the arguments. Null if they name none.
const Command* take_command(std::vector<std::string>& arguments) {
  const auto word = std::find_if(arguments.begin(), arguments.end(), [](const std::string& argument) {
    return argument != "--json" && argument != "--quiet" && argument != "--verbose";
  });
  if (word == arguments.end() || word->starts_with('-')) return nullptr;
  std::string names;
  for (const Command& command : commands) {
    names.append(names.empty() ? "" : ", ").append(command.name);
    if (command.name != *word) continue;
    arguments.erase(word);
    return &command;
  }
  throw std::invalid_argument("there is no command \"" + *word + "\"; the commands are " + names);
}

}  // namespace

std::optional<Options> parse_command_line(int argc, const char* const* argv, const std::string& version) {
  std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  const Command* named = take_command(arguments);
  const Command& command = named != nullptr ? *named : commands[0];
  Options options{.command = std::string(command.name)};

  // Each command is a parser of its own, so that a --config file holds just that command's options.
  CLI::App app(named != nullptr ? std::string(command.summary) : overview(),
               named != nullptr ? "trainer " + options.command : "trainer [train]");
  app.get_formatter()->column_width(28);
  app.set_version_flag("--version", "trainer " + version);
  app.set_config("--config", "", "A TOML file of options, as hidden = 256; the command line wins")
      ->option_text("FILE");
  app.allow_config_extras(CLI::config_extras_mode::error);
  command.declare(app, options);
  add_output(app, options);
  try {
    std::reverse(arguments.begin(), arguments.end());
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ConfigError& error) {
    throw std::invalid_argument(
        std::string("the --config file has an entry that is no option of this command: ") + error.what());
  } catch (const CLI::Error& error) {
    throw std::invalid_argument(std::string(error.what()) + "; see trainer " + options.command + " --help");
  }
  return options;
}

}  // namespace cli
