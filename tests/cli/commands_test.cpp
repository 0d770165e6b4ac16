#include <algorithm>

#include "program.hpp"
#include "support/contexts.hpp"

using test::Outcome;
using test::Program;

namespace {

const std::string cpu = " --device cpu --threads 1 ";
const std::string small =
    " --layers 1 --hidden 12 --embedding 4 --spelling 6 --lr 0.03 --batch 8 --dropout 0.1 ";

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

double metric(const Outcome& outcome, const char* part, const char* name) {
  return outcome.json()["metrics"][part][name].as<double>();
}

void check_generated_task(const std::string& machine) {
  const Program trainer;
  const Outcome both = trainer.must("--model bilstm --epochs 12 --json" + machine);
  CHECK(metric(both, "valid", "accuracy") >= 0.99);
  CHECK(both.json()["epochs"].as<int>() == 12);
  CHECK(has(both.err, both.json()["device"].as<std::string>()));
  CHECK(metric(trainer.must("train --model lstm --epochs 12 --json" + machine), "valid", "accuracy") < 0.8);

  trainer.must("--model bilstm --epochs 12 --out again" + machine);
  trainer.must("--model bilstm --epochs 12 --out other --seed 1" + machine);
  CHECK(trainer.read("again/model.safetensors") == trainer.read("runs/001-tag/model.safetensors"));
  CHECK(trainer.read("again/model.safetensors") != trainer.read("other/model.safetensors"));
}

}  // namespace

TEST_CASE("the built-in task needs both directions, and a seed gives one file") { check_generated_task(cpu); }

TEST_CASE("the built-in task needs both directions, and a seed gives one file on the GPU", "[gpu]") {
  if (test::gpu_context()) check_generated_task(" --device cuda");
}

TEST_CASE("a thousand epochs keep memory flat") {
  const Program trainer;
  trainer.write("a.conll", test::entity_text(12, 1));
  const auto result =
      trainer.must("--data a.conll --epochs 1000 --checkpoint-seconds 0.2 --json --quiet" + small + cpu)
          .json();
  CHECK(result["memory"]["driver_allocations_after_warmup"].as<int>() == 0);
  if (TEST_SANITIZED == 0) CHECK(result["memory"]["host_growth_mib"].as<double>() <= 1);
  const std::string history = trainer.read("runs/001-tag/metrics.jsonl");
  CHECK(std::count(history.begin(), history.end(), '\n') == 1000);
  CHECK(trainer.read("runs/001-tag/report.html").size() < 100'000);
}

TEST_CASE("a tagger is trained, scored and used") {
  const Program trainer;
  trainer.write("<b>.conll", test::entity_text(150, 1) + "x\tB-<script>\n");
  trainer.write("valid.conll", test::entity_text(30, 2));
  trainer.write("test.conll", test::entity_text(30, 3));
  const Outcome trained = trainer.must(
      "--data '<b>.conll' --valid valid.conll --test test.conll --epochs 5 --out run --json --quiet" + small +
      cpu);
  CHECK(trained.err.empty());
  CHECK(metric(trained, "test", "f1") > 0.95);
  CHECK(metric(trained, "test", "naive_f1") < 0.7);
  CHECK(metric(trainer.must("eval run --data test.conll --json" + cpu), "test", "loss") ==
        metric(trained, "test", "loss"));

  trainer.write("new.txt", "aee Bkkkk Ad cf\nCjjjj bdd\n");
  const std::string tagged = "aee\tO\nBkkkk\tB-name\nAd\tI-name\ncf\tO\n\nCjjjj\tB-name\nbdd\tO\n\n";
  CHECK(trainer.must("predict run/model.safetensors --data new.txt" + cpu).out == tagged);
  trainer.must("predict run --data new.txt --output tagged.txt" + cpu);
  CHECK(trainer.read("tagged.txt") == tagged);
  CHECK(trainer.must("predict run --data new.txt --json" + cpu).json()["predictions"].items().size() == 6);
  CHECK(trainer("predict run --data new.txt --output new.txt").status == 2);
  CHECK(trainer("predict run --data new.txt >/dev/full" + cpu).status == 1);
  CHECK(has(trainer("generate run" + cpu).err, "only a language model"));

  const std::string report = trainer.read("run/report.html");
  CHECK(has(report, "B-&#60;script&#62;"));
  CHECK(has(report, "&#60;b&#62;.conll"));
  CHECK(!has(report, "<script"));
  CHECK(!has(report, "http:"));

  const std::string model = trainer.read("run/model.safetensors");
  trainer.write("cut.safetensors", model.substr(0, model.size() - 1));
  const Outcome cut = trainer("eval cut.safetensors --data test.conll" + cpu);
  CHECK(cut.status == 2);
  CHECK(has(cut.err, "cut.safetensors is truncated or damaged"));
}

TEST_CASE("a language model learns a text and goes on with it") {
  const Program trainer;
  std::string text;
  for (int line = 0; line < 150; ++line)
    text +=
        "=r\xC3\xB8"
        "d, \"gr\xC3\xB8"
        "n\" og bl\xC3\xA5\n";
  trainer.write("text.txt", text);
  const Outcome trained = trainer.must(
      "--task lm --data text.txt --layers 1 --hidden 24 --embedding 8 --window 16 --dropout 0 --lr 0.02 "
      "--epochs 4 --out run --json" +
      cpu);
  CHECK(metric(trained, "valid", "loss") < 0.2);
  CHECK(metric(trained, "valid", "naive_loss") > 2);
  CHECK(trainer.must("generate run --prompt =r --length 38 --temperature 0" + cpu).out ==
        text.substr(0, 46) + '\n');
  const std::string hot = "generate run --length 50 --temperature 5" + cpu;
  CHECK(trainer.must(hot).out == trainer.must(hot).out);
  CHECK(trainer.must(hot).out != trainer.must(hot + "--seed 1").out);

  trainer.write("lines.txt",
                "=r\xC3\xB8"
                "d, \"g\n");
  const std::string csv = trainer.must("predict run --data lines.txt" + cpu).out;
  CHECK(
      csv.starts_with("text,loss,next\n\"'=r\xC3\xB8"
                      "d, \"\"g\","));
  CHECK(csv.ends_with(",r\n"));
}

TEST_CASE("a config file gives options, and the command line wins") {
  const Program trainer;
  trainer.write("c.toml", "model = \"gru\"\nepochs = 3 # few\njson = true\nsplit = [0.5, 0.25, 0.25]\n");
  const auto result = trainer.must("--config c.toml --epochs 2" + cpu).json();
  CHECK(result["model"].as<std::string>() == "gru");
  CHECK(result["epochs"].as<int>() == 2);
}

TEST_CASE("a config file is read as TOML, and plain words as on the command line") {
  const Program trainer;
  trainer.write("t.txt", std::string(200, 'C') + "# is\n" + std::string(200, 's'));
  trainer.write("lm.toml",
                "\xEF\xBB\xBFtask = lm\r\ndata = t.txt # plain\r\nseed = 010\r\nsplit = .5, .25, "
                ".25\r\nhidden = 2\r\nepochs = 1");
  trainer.must("--config lm.toml --batch 016 --window 4 --out run" + cpu);
  CHECK(has(trainer.read("run/report.html"), "<dt>seed<dd>10<"));
  CHECK(has(trainer.read("run/report.html"), "<dt>batch<dd>16<"));
  trainer.write("g.toml", "MODEL = 'run'\nprompt = \"C# is, \\\"s\\\"\" # why\nlength = 1\n");
  CHECK(trainer.must("generate --config g.toml" + cpu).out.starts_with("C# is, \"s\""));
  for (const char* unclear :
       {"prompt = C# is", "prompt = C is", "prompt = \"C", "[text]\nprompt = 'C'", "json"}) {
    trainer.write("bad.toml", unclear);
    const Outcome outcome = trainer("generate run --config bad.toml" + cpu);
    INFO(unclear << '\n' << outcome.err);
    CHECK((outcome.status == 2 && has(outcome.err, "bad.toml")));
  }
}

TEST_CASE("an output destroys nothing else, and messages stay out of files") {
  const Program trainer;
  trainer.write("a.conll", test::entity_text(20, 1));
  trainer.must("--data a.conll --epochs 1 --out run" + small + cpu + "2>&-");
  CHECK(trainer.read("run/metrics.jsonl").starts_with("{\"epoch\""));
  CHECK(trainer("predict run --data a.conll" + cpu + ">&-").status == 1);
  std::filesystem::create_symlink("run/checkpoint.safetensors", trainer.path() / "link");
  for (const std::string kept : {"link", "run/model.safetensors", "run/metrics.jsonl", "run/report.html"}) {
    const std::string before = trainer.read(kept);
    CHECK(trainer("predict run --data a.conll --device cpu --output " + kept).status == 2);
    CHECK(trainer("export run/model.safetensors --format torch --output " + kept).status == 2);
    CHECK(trainer.read(kept) == before);
  }
  trainer.write("log", "old\n");
  trainer.must("predict run --data a.conll --output /dev/stdout" + cpu + ">>log");
  CHECK(trainer.read("log") == "old\n" + trainer.must("predict run --data a.conll" + cpu).out);
}

TEST_CASE("a forecast's output destroys none of the files that it looks back on") {
  const Program trainer;
  const auto rows = [](int first, int end) {
    std::string text = "t,y\n";
    for (int t = first; t < end; ++t) text += std::to_string(t) + "," + std::to_string(t % 7) + ".5\n";
    return text;
  };
  trainer.write("past.csv", rows(0, 100));
  trainer.write("copy.csv", rows(0, 100));
  trainer.write("next.csv", rows(100, 110));
  trainer.must("--data past.csv --time t --horizon 2 --hidden 4 --epochs 1 --backtest --out run" + cpu);
  for (const std::string kept : {"past.csv", "copy.csv", "run/backtest.csv", "run/training-files.json"}) {
    const std::string before = trainer.read(kept);
    std::string command = "predict run --data next.csv --history copy.csv --output " + kept;
    const test::Outcome refused = trainer(command.append(cpu));
    CHECK((refused.status == 2 && has(refused.err, "would overwrite")));
    CHECK(trainer.read(kept) == before);
  }
}

TEST_CASE("every command's help has examples and none of the parser's syntax") {
  const Program trainer;
  CHECK(has(trainer.must("-h").out, "bench ctc"));
  CHECK(has(trainer.must("bench --help").out, "bench ctc"));
  for (const std::string command :
       {"train", "eval", "predict", "generate", "export", "inspect", "doctor", "bench soak"}) {
    const std::string help = trainer.must(command + " --help").out;
    CHECK(has(help, "Examples:\n  trainer "));
    for (const char* syntax : {"{", "TEXT REQUIRED", "SUBCOMMAND"}) CHECK(!has(help, syntax));
  }
}

TEST_CASE("each failure has its exit status and names its cause") {
  const Program trainer;
  trainer.write("a.conll", test::entity_text(20, 1));
  trainer.write("one.conll", test::entity_text(1, 1));
  trainer.write("typo.toml", "hiden = 3\n");
  const struct {
    const char* arguments;
    int status;
    const char* cause;
  } cases[] = {
      {"--hiden 3", 2, "--hiden; did you mean --hidden?"},
      {"--batch-size=3", 2, "did you mean --batch?"},
      {"trian", 2, "did you mean train?"},
      {"bench", 2, "bench soak"},
      {"--hidden", 2, "--hidden needs a value"},
      {"--hidden 3 4", 2, "\"4\" belongs to no option"},
      {"--hidden 99999999999", 2, "out of range"},
      {"--data a.conll --data one.conll", 2, "--data is given more than once"},
      {"eval --data a.conll", 2, "MODEL is required"},
      {"eval a b --data a.conll", 2, "\"b\" belongs to no option"},
      {"--hidden -1", 2, "--hidden"},
      {"--hidden 0", 2, "--hidden"},
      {"--hidden x", 2, "--hidden"},
      {"--hidden 8000 --layers 60", 2, "parameters"},
      {"--dropout nan", 2, "--dropout"},
      {"--lr 0", 2, "--lr"},
      {"--model rnn", 2, "bigru"},
      {"--model gru --projection 4", 2, "--projection"},
      {"--projection 32", 2, "--projection"},
      {"--class-weights nobody=2", 2, "nobody"},
      {"--memory-limit 2parsecs", 2, "--memory-limit"},
      {"--device tpu", 2, "tpu"},
      {"--config typo.toml", 2, "hiden is no option of train; did you mean hidden?"},
      {"--config absent.toml", 2, "absent.toml"},
      {"--data absent.conll", 2, "absent.conll"},
      {"--data ''", 2, "--data"},
      {"--data one.conll --task tag", 2, "too few"},
      {"--data a.conll --split 15,5,5", 2, "--split"},
      {"--data a.conll --task lm --model bilstm", 2, "reverse direction"},
      {"--task lm", 2, "--data"},
      {"eval absent --data a.conll", 2, "absent"},
      {"eval a.conll --data a.conll", 2, "not a safetensors file"},
      {"--device cuda", 3, "error: "},
      {"--memory-limit 10KiB", 3, "KiB"},
      {"--lr 1e30 --out diverged", 4, "last good model"},
      {"--out a.conll/run", 1, "a.conll/run"},
  };
  for (const auto& [arguments, status, cause] : cases) {
    const Outcome outcome = trainer(arguments, "CUDA_VISIBLE_DEVICES=");
    INFO(arguments << '\n' << outcome.err);
    CHECK(outcome.status == status);
    CHECK(has(outcome.err, cause));
    CHECK(outcome.out.empty());
  }
  CHECK(!std::filesystem::exists(trainer.path() / "runs"));
  trainer.must("predict diverged --data a.conll" + cpu);
  CHECK(has(trainer.must("--help").out, "--epochs"));
  CHECK(has(trainer.must("--version").out, std::string(trainer::version())));
}
