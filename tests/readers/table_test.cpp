#include <trainer/detail/concat.hpp>
#include <trainer/inspect.hpp>

#include "files.hpp"
#include "table/dates.hpp"
#include "text/numbers.hpp"

using namespace trainer;
using namespace test;

namespace {

const std::string header = "date,load,price\n";
const std::string body = "2024-01-11,1200.5,3\n2024-01-12,-2.25,4\n2024-01-13,7,5.5\n2024-01-14,8,6\n";
const std::string clean = header + body;

std::string utf16(const std::string& ascii, bool big_endian) {
  std::string bytes;
  for (const char c : ascii) bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return bytes;
}

}  // namespace

TEST_CASE("A table reads the same however it was saved") {
  const std::string german = replaced(replaced(clean, ",", ";"), ".", ",");
  const auto dates = [](const std::string& before, const std::string& after) {
    std::string text = clean;
    for (const char* day : {"11", "12", "13", "14"})
      text = replaced(text, detail::concat("2024-01-", day), detail::concat(before, day, after));
    return text;
  };
  const std::pair<std::string, std::size_t> files_and_skipped[] = {
      {clean, 0},
      {replaced(clean, ",", "\t"), 0},
      {replaced(clean, ",", " | "), 0},
      {replaced(clean, ",", "   "), 0},
      {replaced(clean, "\n", "\r\n"), 0},
      {replaced(clean, "\n", "\r"), 0},
      {replaced(clean, "\n", "\r\r\n"), 0},
      {replaced(clean, "\n", ",,\n\n"), 0},
      {"\"" + replaced(replaced(clean, ",", "\",\""), "\n", "\"\n\"") + "\"", 0},
      {"\xEF\xBB\xBF" + clean + "\x1A", 0},
      {"\xFF\xFE" + utf16(clean, false), 0},
      {utf16(clean, true), 0},
      {"sep=;\n" + german, 0},
      {replaced(german, "1200,5", "1.200,5"), 0},
      {replaced(german, "1200,5", "1\u00A0200,5"), 0},
      {replaced(clean, "1200.5", "\"1,200.5\""), 0},
      {replaced(replaced(clean, "1200.5", "1.2005K"), "-2.25", "(2.25)"), 0},
      {header + replaced(body, "\n", " %\n"), 0},
      {"Pr\xFC"
       "fbericht\n\n" +
           clean,
       1},
      {"Station,4711\nExported,2024-02-01\n\n" + clean, 2},
      {"When,What,\n" + header + ",(kW),EUR\n" + body, 2},
      {clean + "Total,1213.25,18.5\n\nSource: a meter, read daily\n", 2},
      {replaced(clean, "2024-01-13", header + "2024-01-13"), 1},
      {replaced(clean, "5.5", "5.5,,look here"), 0},
      {body, 0},
      {header + "2024-01-14,8,6\n2024-01-13,7,5.5\n2024-01-12,-2.25,4\n2024-01-11,1200.5,3\n", 0},
      {header + "2024-01-13,7,5.5\n2024-01-11,1200.5,3\n2024-01-14,8,6\n2024-01-12,-2.25,4\n", 0},
      {",date,load,price\n0,2024-01-11,1200.5,3\n1,2024-01-12,-2.25,4\n2,2024-01-13,7,5.5\n3,2024-01-14,8,"
       "6\n",
       0},
      {"Year,Month,Day,load,price\n" + replaced(body, "2024-01-", "2024,Jan,"), 0},
      {dates("", "/01/2024"), 0},
      {dates("1/", "/24 12:00 AM"), 0},
      {dates("\"Jan ", ", 2024\""), 0},
      {dates("202401", ""), 0},
      {replaced(clean, "\n", ";\n").erase(header.size() - 1, 1), 0},
      {"date load price\n" + replaced(replaced(replaced(body, ",", " "), " 3\n", "\t3\n"), " 4\n", "\t4\n"),
       0},
      {replaced(std::string(400, '.'), ".", "# a note, of many\n") + clean, 400},
      {replaced(std::string(400, '.'), ".", "#note\n") + "# " + clean, 400},
      {replaced(replaced(replaced(replaced(clean, "2024-01-11", "45302"), "2024-01-12", "45303"),
                         "2024-01-13", "45304"),
                "2024-01-14", "45305"),
       0},
  };
  for (const auto& [file, skipped] : files_and_skipped) {
    INFO(file);
    const SequenceData data = read(file);
    CHECK(data.options.task == "forecast");
    CHECK(shown(data.targets) == "1200.5 3 -2.25 4 7 5.5 8 6");
    REQUIRE(data.timeline.times.size() == 4);
    CHECK(data.timeline.to_string(data.timeline.times[0]) == "2024-01-11");
    CHECK(data.skipped_rows == skipped);
    CHECK(warns(data, "skipped") == (skipped > 0));
  }
}

TEST_CASE("An ambiguous or broken table is refused with its line and the option that settles it") {
  const std::string marks = "a;b\n1.234;5\n2.500;6\n";
  CHECK_ERROR(read(marks), DataError, "line 2: \"1.234\" in column \"a\" may have a decimal mark");
  CHECK(shown(read(marks, {.decimal = ","}).targets) == "1234 5 2500 6");
  CHECK(shown(read(marks, {.decimal = "."}).targets) == "1.234 5 2.5 6");

  const std::string days = "date,v\n01/02/2024,1.5\n01/03/2024,2\n01/04/2024,3\n";
  CHECK_ERROR(read(days), DataError, "--date-format");
  CHECK(read(days, {.date_format = "%d/%m/%Y"}).timeline.months == 1);
  CHECK(read(days, {.date_format = "mdy"}).timeline.step == 86400);
  const SequenceData monthly = read("date,v\n01/11/2023,1.5\n01/12/2023,2\n01/01/2024,3\n01/02/2024,4\n");
  CHECK(monthly.timeline.months == 1);
  CHECK(warns(monthly, "day first"));

  CHECK_ERROR(read(replaced(clean, "-2.25", "1,200")), DataError, "line 3: the row has 4 cells");
  CHECK_ERROR(read(replaced(clean, "-2.25", "\"-2.25")), DataError, "line 3: a quotation mark");
  CHECK_ERROR(read(clean, {.target = {"cost"}}), DataError, "\"date\", \"load\", \"price\"");
  CHECK_ERROR(read(header), DataError, "no data");
  CHECK_ERROR(read(""), DataError, "empty");
  CHECK_ERROR(read(std::string(70000, ',') + "1\n"), DataError, "");
  CHECK_ERROR(read("a\n" + std::string(data_limits::line_bytes + 1, '1')), DataError,
              "line 2: the line is longer");
  CHECK_ERROR(read(clean + replaced(body, ",", ",1")), DataError, "--id");
}

TEST_CASE("Nothing is dropped or filled in silently") {
  const SequenceData gaps =
      read(header +
           "2024-01-11,NA,#DIV/0!\n2024-01-12,-999.0,\n2024-01-13,7,1\n2024-01-17,8,\n2024-01-18,oops,2\n");
  CHECK(shown(gaps.targets) == "_ _ -999 _ 7 1 8 _ _ 2");
  for (const char* part : {"line 6: \"oops\"", "--missing=-999", "\"price\" is mostly empty",
                           "from 2024-01-13 to 2024-01-17", "5 missing values"}) {
    INFO(part);
    CHECK(warns(gaps, part));
  }
  CHECK(shown(read("v\n1\n-999.00\n3\n", {.missing = {"-999"}}).targets) == "1 _ 3");
  CHECK(shown(read("v\n1,5\n2\n3,25\n").targets) == "1.5 2 3.25");
  CHECK(read(clean).warnings.empty());
}

TEST_CASE("Columns get their roles") {
  const SequenceData weather = read(
      "No,date,hour,wind,temp,rain\n1,2024-01-13,22,NW,1.5,0\n2,2024-01-13,23,SE,2,1\n3,2024-01-14,0,NW,3,"
      "0\n4,2024-01-14,1,NW,4,0\n",
      {.target = {"TEMP"}});
  CHECK(weather.options.time == Names{"date", "hour"});
  CHECK(weather.options.features == Names{"wind", "rain"});
  CHECK(weather.inputs.columns[0].categories.words() == Names{"NW", "SE"});
  CHECK(weather.timeline.to_string(weather.timeline.after(weather.timeline.times.back(), 2)) ==
        "2024-01-14 03:00:00");

  const std::string rows = "b,1,0.5,walk\na,0,1.5,sit\nb,0,2.5,walk\na,1,3.5,sit\nb,2,4.5,\n";
  const SequenceData sequences = read("id,t,x,label\n" + rows);
  CHECK(sequences.options.task == "classify");
  CHECK(sequences.ids.words() == Names{"b", "a"});
  CHECK(shown(sequences.inputs) == "2.5 0.5 4.5 1.5 3.5");
  CHECK(sequences.file_rows == std::vector<std::uint32_t>{2, 0, 4, 1, 3});
  CHECK(sequences.label_ids == std::vector<std::int32_t>{0, 1});
  CHECK_ERROR(read("id,t,x,label\n" + rows + "a,2,1,walk\n"), DataError, "sequence \"a\" has the classes");

  CHECK(read("id,t,x,label\n" + rows + "a,2,1,sit\na,3,1,sit\na,4,1,sit\na,5,1,Sit\n").labels.size() == 2);
  const TemporaryFolder folder;
  CHECK(infer_task(folder.write("a.csv", "id,t,x,label\n\n" + rows)) == "classify");
  CHECK(read("Date;Time;v\n13/03/2004;09.00.00;2,6\n13/03/2004;09.10.00;2\n13/03/2004;09.20.00;2\n")
            .timeline.step == 600);

  CHECK(shown(read("T\n5\n9\n8\n7\n6\n4\n").targets) == "5 9 8 7 6 4");

  const SequenceData each = read("id,x,y\n1,1,0.5\n1,2,0.5\n2,5,0.75\n2,3,0.75\n");
  CHECK(each.options.task == "regress");
  CHECK(!each.targets_per_step);
  CHECK(shown(each.targets) == "0.5 0.75");

  const SequenceData ucr = read("1.0 .5 1 2 3 4 5 6 7\n2e0 .5 1 2 3 4 5 NaN NaN\n1 .25 1 2 3 4 5 6 7\n");
  CHECK(ucr.options.format == "ucr");
  CHECK(ucr.labels.words() == Names{"1", "2"});
  CHECK(ucr.starts == std::vector<std::uint32_t>{0, 8, 14, 22});
}

TEST_CASE("Labelled text keeps its quotation marks and delimiters") {
  const SequenceData tabs =
      read("ham\t\"Go now, he said\nspam\tWin \"big\" money today\nham\tsee you at five\n");
  REQUIRE(tabs.sequences() == 3);
  CHECK(tabs.text_of(0) == "\"Go now, he said");
  const SequenceData commas = read("text,label\n\"two\nlines, \"\"quoted\"\"\",1\nplain words go here,0\n");
  REQUIRE(commas.sequences() == 2);
  CHECK(commas.text_of(0) == "two\nlines, \"quoted\"");
  CHECK(commas.labels.words() == Names{"1", "0"});
  const SequenceData bare =
      read("hello, you\n\"so\" long, then\n", {.task = "classify", .text = "2"}, Labels::optional);
  CHECK(bare.text_of(1) == "\"so\" long, then");

  std::string spellings =
      "label,text\nCafé.,some more words here\ncafe\u0301,and other words here\nbar,x y z\n";
  for (int i = 0; i < 9; ++i) spellings += "café,words number " + std::to_string(i) + "\n";
  CHECK(read(spellings).labels.words() == Names{"café", "bar"});
}

TEST_CASE("Numbers and dates in their many spellings") {
  using namespace internal;
  const std::pair<const char*, double> numbers[] = {
      {"1,234.5", 1234.5}, {"12,34,567", 1234567}, {"\u22122e1", -20}, {"3-", -3},  {"$1.5M", 1.5e6},
      {"300 K", 300},      {"－１．５", -1.5},     {"1'000", 1000},    {".5%", 0.5}};
  for (const auto& [text, value] : numbers) CHECK(parse_number(text, '.').value_or(Number{}).value == value);
  for (const char* text : {"1,23", "1.2.3", "0,123", "1e999", "nan", "3rd", "-", "1 2", "12:30"})
    CHECK(!parse_number(text, '.'));

  const Timeline daily{.dates = true, .step = 86400};
  const std::pair<const char*, const char*> dates[] = {
      {"2024-Q2", "2024-04-01"},
      {"2021-W01", "2021-01-04"},
      {"Mar-99", "1999-03-01"},
      {"3. März 2024", "2024-03-03"},
      {"07/1969", "1969-07-01"},
      {"Thu, 29 Feb 2024 1:05 pm", "2024-02-29 13:05:00"},
      {"1960-01-01T00:00:00.25Z", "1960-01-01 00:00:00.250"}};
  for (const auto& [text, iso] : dates)
    CHECK(daily.to_string(parse_date(text, DateOrder::day_first).value_or(Date{}).seconds) == iso);
  for (const char* text : {"2023-02-29", "2024.1", "1.2.3", "25:00", "may"}) CHECK(!is_date(text));

  const auto next = [](const std::string& rows) {
    const Timeline timeline = read("date,v\n" + replaced(rows, " ", ",1.5\n")).timeline;
    return timeline.to_string(timeline.after(timeline.times.back(), 1));
  };
  CHECK(next("2023-12-31 2024-01-31 2024-02-29 ") == "2024-03-31");
  CHECK(next("2023-Q2 2023-Q3 2023-Q4 ") == "2024-01");
  CHECK(next("1704067200 1704067260 1704067320 ") == "2024-01-01 00:03:00");
  CHECK(next(replaced("@04 @05 @08 @09 @10 @11 @12 @15 @16 @17 @18 @19 ", "@", "2024-01-")) == "2024-01-22");
}

TEST_CASE("Inspection shows what was understood, and names stay text") {
  const TemporaryFolder folder;
  const Inspection found =
      inspect(folder.write("a.csv", "date,\"a\"\"\tb\"\n2024-03,3\n2024-02,\n2024-01,1.5\n"));
  CHECK(to_json(found).find(
            R"("a\"\u0009b": {"role": "target", "min": 1.5, "max": 3, "first": 1.5, "missing": 1})") !=
        std::string::npos);
  CHECK(to_string(found).find("from 2024-01 to 2024-03") != std::string::npos);
  CHECK(to_json(inspect(folder.path() / "a.csv", {.task = "Forecast"})) == to_json(found));
}

TEST_CASE("The public data sets are read whole, with no option and no warning") {
  const auto folder = data_folder();
  if (folder.empty()) return;
  const std::tuple<const char*, const char*, std::size_t, std::size_t, std::size_t> sets[] = {
      {"ud-danish-ddt/da-ud-train.conllu", "tag", 4868, 88979, 17},
      {"ud-english-pud/en_pud-ud-test.conllu", "tag", 1000, 21180, 17},
      {"wnut17/wnut17train.conll", "tag", 3394, 62730, 13},
      {"tinyshakespeare/input.txt", "lm", 1, 1115394, 0},
      {"japanese-vowels/JapaneseVowels_TRAIN.ts", "classify", 270, 4274, 9},
      {"gunpoint/GunPoint_TEST.tsv", "classify", 150, 22500, 2},
      {"sms-spam/sms.tsv", "classify", 5574, 448392, 2},
      {"etth1/ETTh1.csv", "forecast", 1, 17420, 0},
      {"airline-passengers/airline-passengers.csv", "forecast", 1, 144, 0}};
  for (const auto& [name, task, sequences, steps, labels] : sets) {
    INFO(name);
    const Inspection found = inspect(folder / name);
    CHECK(infer_task(folder / name) == task);
    CHECK(std::tuple(found.sequences, found.steps, found.labels.size()) ==
          std::tuple(sequences, steps, labels));
    CHECK(found.warnings.empty());
  }
}
