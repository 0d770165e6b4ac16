// Every command and its options.

#include <trainer/export.hpp>

#include "apps/doctor/doctor.hpp"
#include "bench/lstm.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "option.hpp"

namespace cli {
namespace {

namespace bench = trainer::bench;
using Table = std::vector<Option>;

void add_machine(Table& table, Options& options) {
  MachineOptions& machine = options.machine;
  const Group group(table, "Machine");
  group.add("--device", machine.device, "NAME", "auto, cpu, cuda or cuda:N");
  group.add("--engine", machine.engine, "NAME", "On a GPU: auto, cudnn or fused");
  group.add("--precision", machine.precision, "NAME", "On a GPU: auto, fp32, tf32, bf16 or fp16");
  group.add("--memory-limit", machine.memory_limit, "SIZE", "Such as 2GiB; larger batches run in parts");
  group.add("--threads", machine.threads, "N", "CPU threads; all by default");
  group.flag("--recompute", machine.recompute,
             "Train in less memory and more time, by running recurrent layers again");
  group.negation("--no-graphs", machine.graphs, "On a GPU: launch kernels one by one, and capture no graph");
}

void add_reading(Table& table, trainer::DataOptions& reading) {
  const Group group(table, "Data (inferred from the file where it is plain)");
  group.add("--task", reading.task, "NAME", "tag, classify, forecast, regress, lm or ctc");
  group.add("--format", reading.format, "NAME",
            "conllu, columns, sentences, text, table, ucr, ts, npy or npz");
  group.list("--target", reading.target, "A,B", "The columns to predict: names, or numbers from 1");
  group.list("--features", reading.features, "A,B", "The only columns to read as input");
  group.list("--ignore", reading.ignore, "A,B", "Columns to leave out");
  group.list("--time", reading.time, "A,B", "The column or columns that give the time, or none");
  group.add("--id", reading.id, "A,B", "The column or columns that name each row's sequence, or none");
  group.add("--text", reading.text, "A,B", "The column or columns that hold the text to classify");
  group.list("--future", reading.future, "A,B", "A forecast's inputs that are known in advance");
  group.flag("--per-step", reading.per_step, "Each step has a class or target of its own");
  group.negation("--per-sequence", reading.per_step, "Each sequence has one class or target");
  group.list("--categories", reading.categories, "A,B", "Columns whose numbers are categories");
  group.add("--missing", reading.missing, "VALUE", "Another spelling of a missing value; may be repeated",
            Option::Kind::list);
  group.add("--delimiter", reading.delimiter, "CHAR", "One character, tab or space");
  group.add("--decimal", reading.decimal, "CHAR", "The decimal mark: . or ,");
  group.add("--date-format", reading.date_format, "FORMAT", "dmy, mdy, ymd, or a pattern such as %d/%m/%Y");
  group.add("--encoding", reading.encoding, "NAME",
            "Any that iconv knows, such as windows-1251 or shift_jis");
  group.flag("--header", reading.header, "The table starts with column names");
  group.negation("--no-header", reading.header, "The table starts with data");
}

void add_examples(Table& table, trainer::DataOptions& reading) {
  const Group group(table, "Windows and parts");
  group.count("--window", reading.window, "Steps that the model sees at once");
  group.count("--horizon", reading.horizon, "Steps to forecast");
  group.count("--season", reading.season, "Steps in a season; 1 for none. By default it is found");
  group.list("--split", reading.split, "A,B,C", "Training, validation and test parts: fractions or counts");
  group.add("--burn-in", reading.burn_in, "N",
            "Steps that only warm up the state, where each step has an answer");
  group.flag("--whiten", reading.whiten, "Decorrelate numeric inputs");
}

void add_settings(Table& table, trainer::TrainJob& job) {
  trainer::Settings& settings = job.settings;
  const Group model(table, "Model (each task has its own defaults)");
  model.add("--model", settings.model, "NAME", "lstm, bilstm, gru or bigru");
  model.add("--layers", settings.layers, "N", "Recurrent layers");
  model.add("--hidden", settings.hidden, "N", "The width of each layer and direction");
  model.add("--embedding", settings.embedding, "N", "The width of a word's or character's vector");
  model.add("--spelling", settings.spelling, "N",
            "The width of the BiLSTM over each word's letters; 0 for none");
  model.add("--projection", settings.projection, "N", "Project an LSTM's output to this width");
  model.add("--convolutions", settings.convolutions, "N",
            "To classify or regress: layers in front, each halving the steps");
  model.list("--quantiles", settings.quantiles, "A,B", "Also forecast these quantiles, as 0.1,0.9");
  model.flag("--crf", settings.crf, "Tagging: pick a sentence's tags together, as valid BIO");
  model.add("--dropout", settings.dropout, "X", "The share of each layer's output to drop");
  model.add("--dropout-mask", settings.dropout_mask, "NAME", "step, or sequence for one mask over all steps");
  model.add("--weight-dropout", settings.weight_dropout, "X", "The share of recurrent weights to drop");
  model.add("--word-dropout", settings.word_dropout, "X",
            "Hide a word seen n times with probability X/(X+n)");
  model.add("--init", settings.init, "NAME", "Recurrent weights: uniform or orthogonal");
  model.input("--vectors", settings.vectors, "FILE", "Word vectors in GloVe or word2vec text form");
  model.input("--from", job.from, "MODEL", "Start from this model, or from a PyTorch state_dict");
  model.add("--from-prefix", job.from_prefix, "TEXT", "What the state_dict's keys start with");

  const Group training(table, "Training");
  training.add("--epochs", settings.epochs, "N", "Passes over the training data");
  training.add("--batch", settings.batch, "N", "Sequences a step");
  training.add("--lr", settings.rate, "X", "The learning rate");
  training.add("--loss", settings.loss, "NAME", "To forecast or regress: mae, mse or huber");
  training.add("--optimizer", settings.optimizer, "NAME", "adam, adamw, or sgd (with momentum 0.9)");
  training.add("--weight-decay", settings.weight_decay, "X", "As in PyTorch's optimizers");
  training.add("--schedule", settings.schedule, "NAME", "constant, cosine or plateau");
  training.add("--warmup", settings.warmup, "EPOCHS", "Raise the rate from 0 over this many epochs");
  training.add("--clip", settings.clip, "X", "The largest norm of the gradient; 0 for no clipping");
  training.list("--class-weights", settings.class_weights, "LIST", "balanced, or LABEL=WEIGHT,...");
  training.add("--patience", settings.patience, "N", "Stop after N epochs without improvement");
  training.flag("--refit", job.refit, "Then train anew on all the data, and save that model");
  training.add("--seed", settings.seed, "N", "Of the first weights, the splits, the order and dropout");
}

void add_decoding(Table& table, trainer::Settings& settings) {
  Group(table, "Decoding")
      .add("--beam", settings.beam, "N", "CTC: prefixes to keep; 1 takes each step's best");
}

void add_history(Table& table, trainer::DataOptions& reading) {
  Group(table, "Files")
      .add("--history", reading.history, "FILE", "A forecast's rows before those of --data",
           Option::Kind::input);
}

void add_model(Table& table, Options& options) {
  Group(table, "Files").file("MODEL", options.model, "", "A run folder or a model file").required = true;
}

void train(Table& table, Options& options) {
  trainer::TrainJob& job = options.job;
  const Group files(table, "Files");
  files.input("--data", job.data, "FILE", "Training data; without it, a generated tagging task");
  files.input("--valid", job.valid, "FILE", "Validation data; without it, a part of --data");
  files.input("--test", job.test, "FILE", "Test data");
  files.add("--out", job.out, "DIR", "The run folder; by default a new one under runs/");
  files.flag("--resume", job.resume, "Go on from the checkpoint in --out, or in the latest run");
  files.add("--checkpoint-seconds", job.checkpoint_seconds, "X", "The time between checkpoints (30)");
  files.flag("--backtest", job.backtest, "Write the scored forecasts to backtest.csv in the run folder");
  add_history(table, job.reading);
  add_reading(table, job.reading);
  add_examples(table, job.reading);
  add_settings(table, job);
  add_decoding(table, job.settings);
  add_machine(table, options);
  Group(table, "Machine")
      .flag("--distributed", options.distributed, "Under mpirun: share each batch among the ranks");
  Group(table, "Output").flag("--memory-report", options.memory_report, "Show what holds memory at the end");
}

void eval(Table& table, Options& options) {
  add_model(table, options);
  Group(table, "Files").input("--data", options.job.data, "FILE", "Labelled data").required = true;
  add_history(table, options.job.reading);
  add_reading(table, options.job.reading);
  add_decoding(table, options.job.settings);
  add_machine(table, options);
}

void predict(Table& table, Options& options) {
  add_model(table, options);
  const Group files(table, "Files");
  files.input("--data", options.job.data, "FILE", "The input, which needs no labels").required = true;
  files.file("--output", options.output, "FILE", "Instead of standard output");
  add_history(table, options.job.reading);
  Group(table, "Output")
      .flag("--probabilities", options.probabilities, "Show the probability of every class");
  add_reading(table, options.job.reading);
  add_decoding(table, options.job.settings);
  add_machine(table, options);
}

void generate(Table& table, Options& options) {
  add_model(table, options);
  const Group text(table, "Text");
  text.add("--prompt", options.generation.prompt, "TEXT", "What to go on from");
  text.add("--length", options.generation.length, "N", "Characters to write (500)");
  text.add("--temperature", options.generation.temperature, "X", "Lower is safer; 0 takes the likeliest (1)");
  text.add("--seed", options.generation.seed, "N", "Of the draws");
  add_machine(table, options);
}

void export_model(Table& table, Options& options) {
  add_model(table, options);
  const Group files(table, "Files");
  files.add("--format", options.format, "NAME", "torch (a safetensors state_dict) or onnx").required = true;
  files.file("--output", options.output, "FILE", "The file to write").required = true;
}

void inspect(Table& table, Options& options) {
  Group(table, "Files").input("--data", options.job.data, "FILE", "The file to look at").required = true;
  add_reading(table, options.job.reading);
  add_examples(table, options.job.reading);
}

void add_shape(Table& table, trainer::bench::ShapeOptions& shape) {
  const Group group(table, "Shape (a number overrides the named shape's)");
  group.add("--shape", shape.shape, "NAME",
            "Such as headline, tagger, sensor or speech; a wrong name lists them all");
  group.add("--model", shape.model, "NAME", "lstm, bilstm, gru or bigru");
  group.count("--steps", shape.steps, "The length of the sequences");
  group.count("--input", shape.input, "Features a step");
  group.count("--layers", shape.layers, "Recurrent layers");
  group.count("--hidden", shape.hidden, "The width of each layer and direction");
  group.count("--batch", shape.batch, "Sequences a step");
  group.flag("--ragged", shape.ragged, "Random lengths, from a quarter of --steps up");
  group.add("--dropout", shape.dropout, "X", "The share of each layer's output to drop");
  group.flag("--dropout-per-sequence", shape.dropout_per_sequence, "One mask over all steps");
  group.add("--weight-dropout", shape.weight_dropout, "X", "The share of recurrent weights to drop");
}

void bench_lstm(Table& table, Options& options) {
  add_shape(table, options.shape);
  Group(table, "Run").flag("--whole-step", options.whole_step, "Time a training step with Adam as well");
  add_machine(table, options);
}

void bench_fit(Table& table, Options& options) {
  add_shape(table, options.shape);
  add_machine(table, options);
}

void bench_soak(Table& table, Options& options) {
  add_shape(table, options.soak.shape);
  const Group run(table, "Run");
  run.add("--epochs", options.soak.epochs, "N", "One training step each (1000)");
  run.file("--csv", options.soak.csv, "FILE", "Write the samples as a table");
  run.file("--svg", options.soak.svg, "FILE", "Write the samples as a plot");
  run.flag("--memory-report", options.soak.memory_report, "Show what holds memory at the end");
  add_machine(table, options);
}

void bench_linalg(Table& table, Options& options) {
  trainer::bench::LinalgOptions& linalg = options.linalg;
  const Group group(table, "Problems");
  group.list("--operations", linalg.operations, "A,B", "Those to time; all by default");
  group.list("--sizes", linalg.sizes, "A,B", "Of the square matrices; 16 to 4096 by default");
  group.flag("--double", linalg.double_precision, "In double precision");
  group.add("--seconds", linalg.seconds, "X", "Leave out what would take longer than this a call (5)");
  add_machine(table, options);
}

void doctor(Table& table, Options& options) {
  Group(table, "Files")
      .file("--library", options.library, "FILE.so", "Measure what loading this library costs");
  Group machine(table, "Machine");
  machine.add("--device", options.machine.device, "NAME", "auto, cpu, cuda or cuda:N");
  machine.flag("--check", options.check, "Compare each engine on the GPU with the CPU, and time it");
}

int run_export(const Options& options) {
  constexpr std::string_view names[] = {"torch", "onnx"};
  const auto format = trainer::parse_name<trainer::ExportFormat>("--format", options.format, names);
  trainer::export_model(options.model, format, options.output);
  if (options.json) print_json(bench::Json().set("format", options.format).set("output", options.output));
  if (!options.json && !options.quiet) tell("wrote " + options.output);
  return 0;
}

/// Runs a benchmark on the machine options and on those members, and prints its outcome.
template <auto measure, auto... members>
int report(const Options& options) {
  const bench::Outcome outcome{measure(context_options(options), options.*members...)};
  options.json ? print_json(outcome.json) : print(outcome.text);
  return outcome.passed ? 0 : 1;
}

int run_doctor(const Options& options) {
  return options.check ? report<bench::check_engines>(options)
                       : report<bench::doctor, &Options::library>(options);
}

}  // namespace

const std::vector<Command>& commands() {
  static const std::vector<Command> all = {
      {"train",
       "Train a model and fill a run folder (the default command)",
       {"--data train.conllu --valid dev.conllu --out tagger", "--data sales.csv --target units --horizon 7",
        "--task lm --data book.txt --hidden 512 --epochs 20", "--config options.toml --out tagger --resume"},
       train,
       run_train},
      {"eval", "Score a model on labelled data", {"eval tagger --data test.conllu"}, eval, run_eval},
      {"predict",
       "Write a model's predictions",
       {"predict tagger --data sentences.txt --output tagged.tsv"},
       predict,
       run_predict},
      {"generate",
       "Write text with a language model",
       {"generate runs/001-lm --prompt 'Once upon' --length 200"},
       generate,
       run_generate},
      {"export",
       "Write a model for PyTorch or ONNX",
       {"export tagger --format onnx --output tagger.onnx"},
       export_model,
       run_export},
      {"inspect",
       "Show how a file is read, without training",
       {"inspect --data sales.csv"},
       inspect,
       run_inspect},
      {"doctor",
       "Examine the driver and the libraries, and what they cost in memory",
       {"doctor", "doctor --check", "doctor --library libmykernels.so"},
       doctor,
       run_doctor},
      {"bench lstm",
       "Time forward and backward of a recurrent stack",
       {"bench lstm --shape tagger"},
       bench_lstm,
       report<bench::time_recurrent_passes, &Options::shape, &Options::whole_step, &Options::table>},
      {"bench fit",
       "Time a step through fit beside one on a batch that stays on the device",
       {"bench fit --shape sensor", "bench fit --model lstm --steps 365 --input 31 --hidden 128 --batch 256"},
       bench_fit,
       report<bench::time_fit, &Options::shape>},
      {"bench ctc",
       "Time the CTC loss and its gradient on the shape speech",
       {"bench ctc"},
       add_machine,
       report<bench::time_ctc>},
      {"bench soak",
       "Train for long, and fail if memory grows",
       {"bench soak --shape sensor --memory-report"},
       bench_soak,
       report<bench::soak, &Options::soak>},
      {"bench allocator",
       "Time a cached allocation beside the driver's own",
       {"bench allocator"},
       add_machine,
       report<bench::time_allocator>},
      {"bench handles",
       "Measure what many streams, threads and contexts cost",
       {"bench handles"},
       add_machine,
       report<bench::measure_handles>},
      {"bench linalg",
       "Time factorisations on the CPU and the GPU",
       {"bench linalg --sizes 64,512"},
       bench_linalg,
       report<bench::time_linalg, &Options::linalg, &Options::table>},
  };
  return all;
}

std::vector<Option> options_of(const Command& command, Options& options) {
  Table table;
  command.declare(table, options);
  const Group output(table, "Output");
  output.flag("--json", options.json, "Print the result as one JSON object");
  output.flag("--quiet", options.quiet, "Show no progress, only warnings and errors");
  output.flag("--verbose", options.verbose, "Show the library's debug messages too");
  const Group general(table, "General");
  general.file("--config", options.config, "FILE",
               "A TOML file of options, as hidden = 256; the command line wins");
  general.custom("--help", Option::Kind::flag, "", "Show this help; also -h", [](const std::string&) {});
  general.custom("--version", Option::Kind::flag, "", "Show the version", [](const std::string&) {});
  return table;
}

}  // namespace cli
