#include <zlib.h>

#include <algorithm>
#include <cstdlib>

#include <trainer/arrays.hpp>
#include <trainer/dataset.hpp>
#include <trainer/detail/utf8.hpp>
#include <trainer/inspect.hpp>
#include <trainer/text_data.hpp>
#include <trainer/word_vectors.hpp>

#include "files.hpp"
#include "text/text_file.hpp"

using namespace trainer;
using namespace test;

namespace {

const std::filesystem::path arrays = TEST_FILES "/arrays";
const std::string columns = "#1\tO\n,\tO\n\"\tB\n\t\nGo\tB\nhome\tO\n";
const std::string conllu =
    "# text = Don't\n1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_\n1\tDo\tdo\tAUX\tVB\t_\t0\troot\t_\t_\n"
    "2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_\n2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_\n\n";
const std::string ts =
    "# about\n@problemName x\n@dimensions 2\n@classLabel true a b\n@data\n1,2,3:4,?,6:a\n7:-2.5E-1:b\n";
const std::string json_lines = R"({"id": 1, "text": "one two three", "label": "a", "m": {"k": [1]}}
{"text": "four five six", "label": 2.5})";
const std::string zoned =
    "t,a,b,y\n2024-03-30 00:00+01:00,1,1,1000000001\n2024-04-01 00:00+02:00,1,1,1000000002\n"
    "2024-04-02 00:00+02:00,1,2,\n";
const std::string glove = "the 0.5 1\nnew york -1 2e0\nthe 3 3\n";

std::string shown(const TaggedText& text) {
  std::string result;
  for (std::size_t sentence = 0; sentence < text.sentences(); ++sentence) {
    for (std::size_t i = text.starts[sentence]; i < text.starts[sentence + 1]; ++i) {
      result.append(text.words[text.word_ids[i]]).append(text.labelled() ? "/" : "");
      result.append(text.labelled() ? text.tags[text.tag_ids[i]] : "").append(" ");
    }
    result += "|";
  }
  return result;
}

TaggedText read_words(const std::string& text, const DataOptions& options = {},
                      Labels labels = Labels::required) {
  const TemporaryFolder folder;
  return read_tagged(folder.write("words", text), options, labels);
}

std::string tagged(const std::string& text, const DataOptions& options = {},
                   Labels labels = Labels::required) {
  return shown(read_words(text, options, labels));
}

std::string mutated(std::string text, Random& random) {
  static const Names pieces = {"\n",       ",",          ";",  "\t",    "\"",         " ",     ":",
                               "-",        ".",          "#",  "NA",    "9999999999", "1e38",  "\xFF",
                               "\xCC\x81", "2024-01-31", "id", "label", "year",       "month", "Total"};
  for (std::size_t edits = 1 + random.below(4); edits > 0 && !text.empty(); --edits) {
    const std::size_t at = random.below(text.size()), size = random.below(12);
    switch (random.below(4)) {
      case 0:
        text[at] = static_cast<char>(random.bits());
        break;
      case 1:
        text.erase(at, random.below(8) == 0 ? text.size() : size);
        break;
      case 2:
        text.insert(at, text.substr(random.below(text.size()), size * 4));
        break;
      default:
        text.replace(at, size / 4, pieces[random.below(pieces.size())]);
    }
  }
  return text;
}

bool is_consistent(const SequenceData& data) {
  const std::size_t steps = data.starts.back();
  const auto is_label = [&](int id) { return id >= SequenceData::no_label && id < data.labels.size(); };
  return std::is_sorted(data.starts.begin(), data.starts.end()) &&
         (data.options.text.empty() ? data.inputs.values.size() == steps * data.inputs.width()
                                    : data.text.size() == steps) &&
         data.targets.values.size() ==
             (data.targets_per_step ? steps : data.sequences()) * data.targets.width() &&
         (data.label_ids.empty() ||
          data.label_ids.size() == (data.labels_per_step ? steps : data.sequences())) &&
         (data.timeline.utc_offsets.empty() || data.timeline.utc_offsets.size() == steps) &&
         std::all_of(data.id_columns.begin(), data.id_columns.end(),
                     [&](const IdColumn& ids) { return ids.values.size() == data.sequences(); }) &&
         (data.timeline.times.empty() || data.timeline.times.size() == steps) &&
         std::all_of(data.label_ids.begin(), data.label_ids.end(), is_label) &&
         std::none_of(data.inputs.values.begin(), data.inputs.values.end(),
                      [](float value) { return std::isinf(value); });
}

}  // namespace

TEST_CASE("A vocabulary numbers words in order") {
  Vocabulary words;
  for (int i = 0; i < 2000; ++i) REQUIRE(words.add(std::to_string(i % 1000)) == i % 1000);
  CHECK(words[999] == "999");
  CHECK(words.find("x") == Vocabulary::absent);
  CHECK_ERROR(words[1000], InvalidArgument, "no word 1000");
  CHECK_ERROR(Vocabulary(Names{"a", "a"}), InvalidArgument, "twice");
}

TEST_CASE("Text is decoded across the borders of blocks") {
  const TemporaryFolder folder;
  std::string text, wide = "\xFE\xFF";
  for (int i = 0; i < 30000; ++i) {
    text += "a😀\r\n";
    wide.append("\0a\xD8\x3D\xDE\0\0\r\0\n", 10);
  }
  const std::string expected = replaced(text, "\r", "");
  CHECK((read_text(folder.write("a", text)).text == expected));
  CHECK((read_text(folder.write("a", wide)).text == expected));

  const std::string packed = (folder.path() / "a.gz").string();
  gzFile file = gzopen(packed.c_str(), "wb");
  REQUIRE(gzputs(file, text.c_str()) > 0);
  REQUIRE(gzclose(file) == Z_OK);
  CHECK((read_text(packed).text == expected));
  CHECK_ERROR(read_text(folder.write("b.gz", read_file(packed).substr(0, 60))), DataError, "cut off");

  const PlainText windows = read_text(folder.write("a", "5 \x80\nbl\xE5"));
  CHECK(windows.text == "5 €\nblå");
  CHECK(warns(windows, "Windows-1252"));
  CHECK_ERROR(read_text(folder.write("a", "blå\nbl\xE5")), DataError, "line 2");
  CHECK(read_text(folder.path() / "a", {.encoding = "utf-8"}).text == "blå\nbl\uFFFD");
  CHECK(read_text(folder.write("a", "\x81 \xE5")).text == "\u0081 å");
  CHECK(read_text(folder.write("a", "\x93\xFA\x96\x7B"), {.encoding = "Shift_JIS"}).text == "日本");
  CHECK(read_text(folder.write("a", "caf\xE9"), {.encoding = "cp1258"}).text == "café");
  CHECK(read_text(folder.write("a", "å\xF4\x90\x80\x80\xC3"), {.encoding = "UTF8"})
            .text.starts_with("å\uFFFD"));
  CHECK_ERROR(read_text(folder.path() / "a", {.encoding = "runes"}), InvalidArgument, "--encoding");
  CHECK_ERROR(read_text(folder.path()), DataError, "folder");
  CHECK_ERROR(read_text(folder.path() / "absent"), DataError, "can't open");
}

TEST_CASE("Words keep the spelling that stored vocabularies have") {
  CHECK(tagged("e\u0301S\u0326и\u0306\tO\n") == "éȘй/O |");
  CHECK(tagged("e\u0323\u0302 α\u0301 \u2126 u\u0308\u0301\tO\n") ==
        "e\u0323\u0302 α\u0301 \u2126 ü\u0301/O |");
  CHECK(detail::fold("e\u0323\u0302") == "\u1EC7");
  CHECK(detail::fold("Ｅ\u0301Ωß") == "éωss");
}

TEST_CASE("Tagged words") {
  const TemporaryFolder folder;
  for (const std::string& file : {columns, replaced(columns, "\t", " "),
                                  replaced(replaced(columns, "\tO", "\tNN\tO"), "\tB", "\tVB\tB"),
                                  "# about it\n-DOCSTART-\tO\n\n" + columns}) {
    INFO(file);
    CHECK(tagged(file) == "#1/O ,/O \"/B |Go/B home/O |");
  }
  CHECK(tagged("word,tag\n\",\",O\nGo,B\n,\nhome,O\n") == ",/O Go/B |home/O |");
  CHECK(tagged("\"Go\"\t\"B\"\n\"\"\t\"\"\n\"\"\"\"\t\"O\"\n") == "Go/B |\"/O |");
  CHECK(tagged(conllu) == "Do/AUX n't/PART |");
  CHECK(tagged(conllu, {.target = {"xpos"}}) == "Do/VB n't/RB |");
  CHECK(tagged("Go\nhome\n\nnow\n", {}, Labels::optional) == "Go home |now |");
  CHECK(tagged("Go home now\nStay here\n", {}, Labels::optional) == "Go home now |Stay here |");
  CHECK_ERROR(tagged("Go\nhome\n"), DataError, "no tags");
  CHECK_ERROR(tagged(columns + "alone\n"), DataError, "line 7");
  CHECK(infer_task(folder.write("a.txt", conllu)) == "tag");
  CHECK(infer_task(folder.write("a.txt", "Go\tB\nhome\tO\n\nStay\tB\nhere\tO\n")) == "tag");
  CHECK(infer_task(folder.write("a.txt",
                                "To be, or not to be.\nThat is it\n\nAnd so on, and on, and on\n")) == "lm");
}

TEST_CASE("Tagged words lose the quotation marks of CSV and keep their own") {
  // A slash stands for a line end, and an underscore for the delimiter.
  const auto file = [](const std::string& text, const char* delimiter) {
    return replaced(replaced(text, "/", "\n"), "_", delimiter);
  };
  for (const char* delimiter : {"\t", ",", ";"}) {
    for (const char* text :
         {R"("_O/5"_B/a"b_O)", R"(""""_O/"5"""_B/"a""b"_O)", R"(""""_"O"/"5"""_"B"/"a""b"_"O")"}) {
      INFO(file(text, delimiter));
      CHECK(tagged(file(text, delimiter)) == R"("/O 5"/B a"b/O |)");
    }
  }
  CHECK(tagged(file(R"("\""_"O"/"Go"_"B")", " ")) == R"("/O Go/B |)");
  CHECK(tagged(file(R"("Go"_O/""_B)", "\t")) == R"("Go"/O ""/B |)");
  CHECK(tagged(file(R"(","_","_O/"1,000"_CD_B)", ",")) == ",/O 1,000/B |");
  CHECK(tagged(file(R"(","_"O"/"Go"_"B")", ",")) == ",/O Go/B |");
  CHECK(tagged(",,O\nGo,B\n") == ",/O Go/B |");
  CHECK(tagged("\"\t\"\tO\nGo\tVB\tB\n") == "\"/O Go/B |");
}

TEST_CASE("The columns of words and tags are named or plausible") {
  std::string swapped;
  for (char word = 'a'; word <= 'l'; ++word)
    swapped += std::string(word % 2 == 0 ? "B\t" : "O\t") + word + "\n";
  CHECK_ERROR(tagged(swapped), DataError, "--features 2 --target 1");
  CHECK(warns(read_words(swapped, {}, Labels::optional), "tags may stand before the words"));
  CHECK(tagged(swapped, {.target = {"1"}}).starts_with("a/O b/B "));
  CHECK(tagged(swapped, {.features = {"2"}}).starts_with("a/O b/B "));
  CHECK(tagged(swapped, {.features = {"1"}}).starts_with("O/a B/b "));
  CHECK(tagged("# about\nTag\tWord\n" + swapped).starts_with("a/O b/B "));

  const std::string named = ",word,pos,tag,note\n0,Go,VB,B,ok\n1,home,NN,O,ok\n";
  CHECK(tagged(named) == "Go/B home/O |");
  CHECK(tagged(named, {.target = {"POS"}}) == "Go/VB home/NN |");
  CHECK_ERROR(tagged(named, {.target = {"ner"}}), InvalidArgument, "\"pos\", \"tag\"");

  const std::string numbered = "1\tGo\tB\n2\thome\tO\n\n1\tStay\tB\n2\there\tO\n";
  const TemporaryFolder folder;
  CHECK(infer_task(folder.write("a.txt", numbered + "\n" + numbered)) == "tag");
  CHECK_ERROR(tagged(numbered), DataError, "--features");
  CHECK(tagged(numbered, {.features = {"2"}}) == "Go/B home/O |Stay/B here/O |");
  CHECK_ERROR(tagged(numbered, {.target = {"1"}}), DataError, "both the words and the tags");

  CHECK(warns(read_words("Go\tB\tok\nhome\tO\tok\n"), "every tag in column 3 is \"ok\""));
  CHECK(read_words(columns).warnings.empty());
  CHECK(tagged("id\tword\ttag\n" + columns, {.header = true}) == tagged(columns));
  CHECK_ERROR(
      tagged("My corpus\t\n\n" + columns), DataError,
      "line 1: \"My corpus\" has 1 column where the other lines have 2. Remove the line if it is a title");
}

TEST_CASE("Tags may be numbers, and keep their case") {
  const TemporaryFolder folder;
  const std::string two = "\"Go\"\t1\n\"home\"\t0\n\n\"Stay\"\t1\n\"here\"\t0\n";
  CHECK(tagged(two) == "Go/1 home/0 |Stay/1 here/0 |");
  CHECK(infer_format(folder.write("a.csv", "day,sales\nMon,12\nTue,15\n\nWed,9\n")) == "table");
  const auto file = folder.write("a.tsv", two + "\n" + two);
  CHECK(infer_task(file) == "tag");
  CHECK(infer_format(file, {.id = "1"}) == "table");

  const TaggedText stray = read_words(replaced(std::string(20, '.'), ".", "home\tO\n") + "now\to\n");
  CHECK(stray.tags.words() == Names{"O", "o"});
  CHECK(warns(stray, "\"O\" and \"o\" differ only in case"));
  CHECK(read_words("a\tA\nb\ta\n").warnings.empty());
}

TEST_CASE("The .ts format") {
  const SequenceData data = read(ts);
  CHECK(test::shown(data.inputs) == "1 4 2 _ 3 6 7 -0.25");
  CHECK(data.labels.words() == Names{"a", "b"});
  CHECK(test::shown(read("@targetLabel true\n@data\n1,2:0.5\n").targets) == "0.5");
  CHECK_ERROR(read(ts + "1,2:3:a\n"), DataError, "line 8: one dimension has 2 values");
  CHECK_ERROR(read(ts + "1,2:3,"), DataError, "cut off");
  CHECK_ERROR(read(ts + "1:2:c\n"), DataError, "class \"c\"");
  const TemporaryFolder folder;
  CHECK_ERROR(inspect(folder.write("a.ts", "A title\n" + ts)), DataError,
              "line 1: \"A title\" stands before @data");
}

TEST_CASE("Word vectors") {
  const TemporaryFolder folder;
  for (const std::string& file : {glove, "3 2\n" + replaced(glove, "\n", " \n")}) {
    const WordVectors vectors = read_word_vectors(folder.write("v", file));
    CHECK(vectors.words.words() == Names{"the", "new york"});
    CHECK(vectors.values == std::vector<float>{0.5, 1, -1, 2});
  }
  const Vocabulary wanted(Names{"new york"});
  CHECK(read_word_vectors(folder.path() / "v", {}, &wanted).values == std::vector<float>{-1, 2});
  CHECK_ERROR(read_word_vectors(folder.write("v", glove + "cut 1")), DataError, "line 4");
  CHECK_ERROR(read_word_vectors(folder.write("v", glove + "bad 1 nan")), DataError, "finite");
  CHECK_ERROR(read_word_vectors(folder.write("v", "bad nan 1\n" + glove)), DataError,
              "where line 1 calls for 1");
  CHECK(warns(read_word_vectors(folder.write("v", "0.5\t1\t2\n-1\t2\t3\n")), "words missing"));
  CHECK(read_word_vectors(folder.write("v", "7 0.5 1\n8 1 2\n")).warnings.empty());
}

TEST_CASE("A file past the limit is refused at once, or gives its first lines") {
  const TemporaryFolder folder;
  const auto file = folder.write("v", "één 1\ntwéé 2\n");
  internal::TextFile start(file, {}, 11);  // within a letter
  std::string_view line;
  CHECK((start.read_line(line) && line == "één 1"));
  CHECK((!start.read_line(line) && start.is_cut() && start.warnings().empty()));
  std::filesystem::resize_file(file, data_limits::file_bytes + 1);
  CHECK_ERROR(read_sequences(file), DataError, "limit of 2 GiB");
}

TEST_CASE("NumPy arrays") {
  const std::vector<Array> all = read_arrays(arrays / "types.npz");
  REQUIRE(all.size() == 7);
  for (const Array& array : all) {
    INFO(array.name);
    REQUIRE(array.shape == std::vector<std::size_t>{2, 3, 4});
    for (int i = 0; i < 24; ++i) REQUIRE(array.values[i] == static_cast<float>(i - 5));
  }
  const SequenceData labelled = read_sequences(arrays / "labelled.npz");
  CHECK(labelled.starts == std::vector<std::uint32_t>{0, 3, 5});
  CHECK(labelled.labels.words() == Names{"één", "no"});
  CHECK(test::shown(read_sequences(arrays / "steps.npz").targets) == "-2.5 -0.5 1.5 3.5 5.5 7.5");
  CHECK(read_sequences(arrays / "x_train.npy").label_ids == std::vector<std::int32_t>{0, 1, 0, 1, 1, 0});
  CHECK(test::shown(read_sequences(arrays / "x_train.npy", {.target = {"2"}}).targets) == "-1 0 1 2 3 4");

  CHECK_ERROR(read_arrays(arrays / "objects.npy"), DataError, "pickled");
  CHECK_ERROR(read_sequences(arrays / "types.npz"), DataError, "--features");
  const std::string archive = read_file(arrays / "labelled.npz");
  CHECK_ERROR(read(archive.substr(0, archive.size() - 30)), DataError, "cut off");
  CHECK_ERROR(read(std::string(archive).replace(200, 1, "x")), DataError, "corrupt");
  CHECK_ERROR(read(replaced(read_file(arrays / "x_train.npy"), "(6, 4), }      ", "(6, 4000000), }")),
              DataError, "more than the file holds");
}

// TRAINER_FUZZ_ROUNDS makes it a longer search, best run under the sanitizers.
TEST_CASE("A damaged file gives consistent data or an error of ours") {
  const Names seeds = {columns,
                       conllu,
                       ts,
                       glove,
                       read_file(arrays / "labelled.npz"),
                       read_file(arrays / "types.npz"),
                       read_file(arrays / "x_train.npy"),
                       "Report\nday;hour;load\n01.02.24;1;1.200,5\n13.02.24;2;3 %\n13.02.24;3;NA\nTotal;;4\n",
                       "id,t,x,label\nb,1,0.5,walk\na,0,1.5,sit\nb,0,2.5,walk\na,1,3.5,sit\n",
                       "year,month,x,y\n2020,1,1,2.5\n2020,2,3,1\n2020,3,2,7\n",
                       "label,text\nham,\"one two, three\nfour\"\nspam,five six seven\n",
                       json_lines,
                       "id,d1,d2,d3,d4,d5,d6,d7,d8\na,1,2,3,4,5,6,7,8\nb,1000000001,1000000002,3,4,5,6,,\n",
                       "name,2024-02,2024-01\na,1,2\nb,3,\n",
                       zoned,
                       "1 .5 1 2 3 4 5 6 7\n2 .5 1 2 3 4 5 NaN NaN\n"};
  const DataOptions choices[] = {{},
                                 {},
                                 {.task = "classify"},
                                 {.task = "forecast"},
                                 {.task = "regress", .target = {"2"}},
                                 {.format = "ucr"},
                                 {.time = {"1", "2"}},
                                 {.task = "classify", .text = "2"},
                                 {.id = "1", .header = false},
                                 {.id = "2,3"},
                                 {.task = "forecast", .format = "ucr"},
                                 {.future = {"2"}},
                                 {.task = "classify", .per_step = true},
                                 {.task = "regress", .format = "ucr", .target = {"1"}, .per_step = false}};
  const char* asked = std::getenv("TRAINER_FUZZ_ROUNDS");
  const long rounds = asked != nullptr ? std::strtol(asked, nullptr, 10) : 1500;
  const TemporaryFolder folder;
  long accepted = 0;
  for (long round = 0; round < rounds; ++round) {
    Random random(round);
    const std::string contents = mutated(seeds[round % seeds.size()], random);
    const auto file = folder.write("damaged", contents);
    const DataOptions& options = choices[random.below(std::size(choices))];
    const Labels labels = random.below(2) == 0 ? Labels::required : Labels::optional;
    INFO("round " << round << ": " << contents);
    const auto attempt = [&](const auto& is_sound) {
      try {
        if (!is_sound()) FAIL("inconsistent");
        ++accepted;
      } catch (const Error& refusal) {
        if (*refusal.what() == 0) FAIL("no message");
      }
    };
    attempt([&] { return is_consistent(read_sequences(file, options, labels)); });
    attempt([&] { return to_json(inspect(file)).ends_with('}'); });
    attempt([&] {
      const TaggedText text = read_tagged(file, {}, labels);
      return text.starts.back() == text.word_ids.size() &&
             (!text.labelled() || text.tag_ids.size() == text.word_ids.size());
    });
    attempt([&] {
      const WordVectors vectors = read_word_vectors(file);
      return vectors.values.size() == static_cast<std::size_t>(vectors.words.size()) * vectors.size;
    });
  }
  CHECK(accepted > rounds / 2);
}
