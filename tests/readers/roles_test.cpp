// Tables of each shape get the right task and roles, or a stop that names the option or the limit.
#include <ctime>
#include <functional>

#include <trainer/detail/concat.hpp>
#include <trainer/inspect.hpp>

#include "files.hpp"

using namespace trainer;
using namespace test;
using detail::concat;

namespace {

using Starts = std::vector<std::uint32_t>;

std::string repeat(int count, const std::function<std::string(int)>& part) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part(i);
  return text;
}

std::string table(const std::string& header, int rows, const std::function<std::string(int)>& row) {
  return header + '\n' + repeat(rows, [&](int i) { return row(i) + '\n'; });
}

std::string numbered(const std::string& stem, int first, int count) {
  return repeat(count, [&](int i) { return concat(',', stem, first + i); });
}

std::string readings(int row, int count) {
  return repeat(count, [&](int i) { return concat(',', (row * 7 + i * i) % 23, ".5"); });
}

std::string sentence(int i) { return concat("ticket ", i, " is about the order"); }

std::string task_of(const std::string& contents, const DataOptions& options = {}) {
  const TemporaryFolder folder;
  return infer_task(folder.write("data.txt", contents), options);
}

}  // namespace

TEST_CASE("Dates keep their UTC offset") {
  const auto timeline = [](const std::string& dates) {
    return read("date,v\n" + replaced(dates, "|", ",1.5\n")).timeline;
  };
  const Timeline india =
      timeline(repeat(15, [](int i) { return concat("2023-03-", 6 + i + i / 5 * 2, " 00:00:00+05:30|"); }));
  CHECK(india.weekdays_only);
  CHECK(india.times[0] == 1678060800 - 19800);
  CHECK(india.label(14, 1) == "2023-03-27 00:00:00+05:30");
  CHECK(india.to_string(india.after(india.times.back(), 5)) == "2023-03-31 00:00:00+05:30");

  const Timeline monthly = timeline("2023-04-01T00:00-04:00|2023-03-01T00:00-05:00|2023-02-01T00:00-05:00|");
  CHECK(monthly.label(0) == "2023-02-01 00:00:00-05:00");
  CHECK(monthly.label(2, 1) == "2023-05-01 00:00:00-04:00");
  const SequenceData autumn =
      read("date,v\n2023-10-29 01:00+02:00,1\n2023-10-29 02:00+02:00,3\n2023-10-29 02:00+01:00,2\n");
  CHECK((autumn.timeline.step == 3600 && autumn.warnings.empty()));
  CHECK(timeline("2023-01-01T10:00Z|2023-01-01T11:00Z|").label(1, 1) == "2023-01-01 12:00:00+00:00");
}

TEST_CASE("Several columns may name a series") {
  const std::string sales = table("date,store,item,sales", 12, [](int i) {
    return concat("2023-01-1", i / 4, ',', i % 2, ',', i / 2 % 2, ',', i * i);
  });
  const SequenceData data = read(sales, {.id = "Store, item"});
  CHECK(data.options.id == "store,item");
  CHECK(data.ids.words() == Names{"0/0", "1/0", "0/1", "1/1"});
  CHECK((data.id_columns[1].name == "item" && data.id_columns[1].values == Names{"0", "0", "1", "1"}));
  CHECK(shown(data.targets).starts_with("0 16 64 1 25 81"));
  CHECK_ERROR(read(sales), DataError, "--id");
  CHECK_ERROR(read(sales, {.id = "store,shop"}, Labels::optional), DataError, "no column \"shop\"");
  CHECK(warns(read("k,y\nwet,1\nwet,3\nwet,2\nWet.,4\n"), "categories \"wet\" and \"Wet.\""));
  CHECK(read("a,b,y\nx/y,z,1\nx,y/z,2\n", {.task = "forecast", .id = "a,b"}).sequences() == 2);
  CHECK(read("\"a,b\",a,b,y\nx,1,2,1\nx,3,4,2\n", {.id = "a,b"}).sequences() == 1);
  CHECK(warns(read("id,y\nnörth,1\nnörth,3\nnörth,2\nNÖRTH,4\n", {.id = "id"}),
              "\"nörth\" and \"NÖRTH\" differ only"));
}

TEST_CASE("A table may have a series a row") {
  const auto rows = [](int i) { return concat("item", i, readings(i, 12 - i), std::string(i, ',')); };
  for (const std::string& header :
       {"id" + numbered("d_", 1, 12), "V1" + numbered("V", 2, 12), "Country" + numbered("", 1990, 12),
        "name" + numbered("2023-01-", 11, 12)}) {
    CAPTURE(header);
    for (const int horizon : {0, 2}) {
      const SequenceData data = read(table(header, 3, rows), {.horizon = header[0] == 'i' ? horizon : 2});
      CHECK(data.options.task == "forecast");
      CHECK(data.starts == Starts{0, 12, 23, 33});
      CHECK((data.inputs.width() == 0 && data.targets.width() == 1 && data.targets.at(12, 0) == 7.5));
      CHECK(data.ids.words() == Names{"item0", "item1", "item2"});
      CHECK(data.warnings.empty());
      if (header[0] == 'C') CHECK(data.timeline.label(32, 1) == "2000");
      if (header[0] == 'n') CHECK(data.timeline.label(32, 1) == "2023-01-21");
    }
  }
  const SequenceData backwards =
      read("d8,d7,d6,d5,d4,d3,d2,d1,id,note\n8,7,6,5,4,3,2,1,a,ok\n9,9,9,9,9,9,9,0,b,ok\n");
  CHECK(shown(backwards.targets).starts_with("1 2 3 4 5 6 7 8 0 9"));
  CHECK((warns(backwards, "sorted by their numbers") && warns(backwards, "\"note\" is no step")));
  CHECK_ERROR(read(table("name" + numbered("d", 1, 12), 9, rows), {.task = "classify"}), DataError,
              "holds no classes");

  // What a model stores reads a short file of later steps alike.
  const DataOptions stored = {.task = "forecast", .format = "ucr", .id = "V1"};
  CHECK(shown(read("V1,V2,V3\nH1,5,6\nH2,7,8\n", stored).targets) == "5 6 7 8");
  CHECK(shown(read("V1,2024-02,2024-01\nH1,5,6\n", stored).targets) == "6 5");
  CHECK_ERROR(read("V1,V2,V3\nH1,5,6\nH1,7,8\n", stored), DataError, "line 3: each row is read as a series");
  CHECK_ERROR(read("V1,V2,V3\nH1,5,6\nH2,,\n", stored), DataError, "\"H2\" has no values");
  CHECK_ERROR(read("V1,ds,y\nH1,2024-01-13,6\n", stored), DataError, "--format table");

  const auto unnamed = [](int count) {
    return table(numbered("s", 1, 12).substr(1), count, [](int i) { return readings(i, 12).substr(1); });
  };
  CHECK_ERROR(read(unnamed(5)), DataError, "--format ucr if each row is a series");
  CHECK(read(unnamed(5), {.task = "forecast", .format = "ucr"}).sequences() == 5);
  CHECK(read(unnamed(5), {.format = "table"}).targets.width() == 12);
  CHECK(read(unnamed(50)).targets.width() == 12);
}

TEST_CASE("A count of steps that starts over shows the sequences") {
  const std::string engines = table("unit,cycle" + numbered("s", 1, 12) + ",RUL", 60, [](int i) {
    return concat(i / 15 + 1, ',', i % 15 + 1, readings(i, 12), ',', 14 - i % 15);
  });
  const SequenceData data = read(engines, {.target = {"RUL"}});
  CHECK((data.options.task == "regress" && data.options.id == "unit" && data.targets_per_step));
  CHECK(data.starts == Starts{0, 15, 30, 45, 60});
  CHECK(warns(data, "sequences by \"unit\""));
  const auto calendar = [](int i) { return concat(2000 + i / 12, ',', i % 12 + 1, readings(i, 1)); };
  CHECK(read(table("year,month,y", 36, calendar)).sequences() == 1);
  CHECK(read(table("", 36, calendar)).sequences() == 1);
}

TEST_CASE("Each step may have a class") {
  const auto row = [](int i) { return concat(10 + i, readings(i, 2), i / 5 % 2 == 0 ? ",rest" : ",walk"); };
  const std::string stream = table("time,ax,ay,label", 20, row);
  const SequenceData data = read(stream, {.task = "classify"});
  CHECK((data.labels_per_step && data.sequences() == 1 && data.inputs.width() == 2));
  CHECK((data.label_ids.size() == 20 && data.labels[data.label_ids[5]] == "walk"));
  const std::string untimed = table("a,ax,ay,label", 20, row);
  CHECK_ERROR(read(untimed, {.task = "classify"}), DataError, "--per-step");
  CHECK(read(untimed, {.per_step = true}).label_ids.size() == 20);

  const std::string two =
      table("id,time,ax,ay,label", 20, [&](int i) { return concat(i / 10, ',', row(i)); });
  CHECK(warns(read(two), "each step gets a class"));
  CHECK_ERROR(read(two, {.per_step = false}), DataError, "sequence \"0\" has the classes");
  CHECK(read(replaced(two, "walk", "rest"), {.per_step = true}).label_ids.size() == 20);
  const std::string level = "id,x,y\n1,1,0.5\n1,2,0.5\n2,5,0.75\n2,3,0.75\n";
  CHECK(read(level, {.per_step = true}).targets.rows() == 4);
  CHECK_ERROR(read(level + "2,1,3\n", {.per_step = false}), DataError, "changes within sequence \"2\"");
}

TEST_CASE("Inputs known in advance fill the rows after the last target") {
  const std::string sales = table("date,sales,promo,rain", 8, [](int i) {
    return concat("2023-01-1", i, ',', i < 5 ? concat(100 + i) : "", ',', i % 2, ',', i < 5 ? "0.5" : "");
  });
  CHECK(warns(read(sales, {.target = {"sales"}}), "future rows are unused (3 rows"));
  const SequenceData data = read(sales, {.target = {"sales"}, .future = {"PROMO"}});
  CHECK((data.options.future == Names{"promo"} && data.options.features == Names{"promo", "rain"}));
  CHECK((data.future_rows(0) == 3 && data.inputs.at(7, 0) == 1 && data.warnings.empty()));
  CHECK(read(sales, {.future = {"promo"}}).options.target == Names{"sales", "rain"});
  CHECK(read(sales, {.target = {"sales"}, .features = {"rain"}, .future = {"promo"}}).inputs.width() == 2);
  CHECK(read("date,promo\n2023-01-18,1\n", {.target = {"sales"}, .future = {"promo"}}, Labels::optional)
            .future_rows(0) == 1);
  CHECK_ERROR(read(sales, {.target = {"sales"}, .future = {"sales"}}), DataError, "no input");
  CHECK_ERROR(read(sales, {.task = "regress", .future = {"promo"}}), InvalidArgument, "--future");
}

TEST_CASE("Texts are joined, and keep their ids") {
  const std::string reviews = table("id,title,body,stars,label", 30, [](int i) {
    return concat('k', i, ",visit number ", i, ',', sentence(i), ',', i % 5, i % 2 == 0 ? ",bad" : ",good");
  });
  const SequenceData data = read(reviews);
  CHECK(data.options.text == "title,body");
  CHECK(data.text_of(1) == "visit number 1\nticket 1 is about the order");
  CHECK((data.id_columns.at(0).values.at(2) == "k2" && warns(data, "\"stars\" is neither")));
  CHECK(read(reviews, {.text = "body"}).text_of(1) == sentence(1));
  CHECK(read(reviews, {.features = {"title", "body"}}).text == data.text);
  CHECK_ERROR(read("body\none two\n", {.text = "title,body"}, Labels::optional), DataError, "\"title\"");

  for (const char* column : {"text", "2"}) {
    const SequenceData fresh =
        read("id,text\nk17,the soup was cold\nk17,the cake was warm\n",
             {.task = "classify", .target = {"label"}, .id = "none", .text = column}, Labels::optional);
    CHECK(fresh.text_of(1) == "the cake was warm");
    CHECK(fresh.id_columns.at(0).values == Names{"k17", "k17"});
  }
  const SequenceData rows = read(table("id" + numbered("t", 1, 9) + ",label", 9,
                                       [](int i) { return concat(i + 1, readings(i, 9), ',', i % 2); }),
                                 {.format = "ucr"});
  CHECK((rows.length(0) == 9 && rows.id_columns.at(0).values.at(8) == "9"));
}

TEST_CASE("JSON Lines are a table") {
  const std::string lines =
      R"({"id": 12345678901234567890123, "text": "caf\u0065\u0301 \"is\"\nopen", "meta": {"tags": [1, {"a": 2}]}, "label": "a"})"
      "\n\n"
      R"({"label": 2.0, "id": 7, "text": "Total of the bill"})"
      "\n"
      R"({"id": 8, "text": "no label is here", "label": null})";
  const SequenceData data = read(lines);
  CHECK((task_of(lines) == "classify" && data.sequences() == 3));
  CHECK(data.text_of(0) == "café \"is\"\nopen");
  CHECK((data.labels.words() == Names{"a", "2"} && data.label_ids[2] == SequenceData::no_label));
  CHECK(data.id_columns.at(0).values[0] == "12345678901234567890123");
  CHECK(warns(data, "\"meta.tags\" holds lists"));
  CHECK(read(R"({"text": "a b"})", {.task = "classify", .text = "2"}, Labels::optional).text == "a b");
  CHECK_ERROR(read(lines + "\n{\"text\": \"cut"), DataError, "line 5");
  CHECK_ERROR(read(R"({"text": "a b c", "labels": ["a", "b"]})"), DataError, "several labels");
}

TEST_CASE("Targets that no task supports stop the reading") {
  const Names lists = {"billing", "billing,refund", "refund", "delivery,refund"};
  const std::string listed =
      table("text\tlabels", 24, [&](int i) { return concat(sentence(i), '\t', lists[i % 4]); });
  CHECK_ERROR(read(listed), DataError, "lists of labels, such as \"billing,refund\"");
  CHECK(read(listed, {.categories = {"labels"}}).options.categories == Names{"labels"});
  CHECK(read(replaced(replaced(listed, "g,refund", "g, late"), "y,refund", "y, lost")).labels.size() == 4);

  const std::string flags =
      table("text,billing,refund", 24, [](int i) { return concat(sentence(i), ',', i % 2, ',', i / 2 % 2); });
  CHECK_ERROR(task_of(flags), DataError, "several labels at once");
  CHECK_ERROR(read(flags, {.target = {"billing", "refund"}}), DataError, "several labels at once");
  CHECK(warns(read(flags, {.target = {"billing"}}), "\"refund\" is neither"));

  for (const char* fraction : {".25", ""}) {
    const std::string scores =
        table("text,score", 24, [&](int i) { return concat(sentence(i), ',', i * i, fraction); });
    CHECK_ERROR(read(scores), DataError, "number from text is not supported");
    CHECK_ERROR(read(scores, {.task = "regress", .target = {"score"}}), DataError,
                "from text is not supported");
  }
  CHECK(read(table("text,stars", 24, [](int i) {
          return concat(sentence(i), ',', i % 4, ".5");
        })).labels.size() == 4);
}

TEST_CASE("What is plainly not prose becomes no language model unasked") {
  const std::string ended =
      repeat(20, [](int i) { return concat("1,Walking,", 1000 + i * i, readings(i, 3), ";\n"); });
  CHECK(task_of(ended) == "forecast");
  CHECK(read(ended).targets.columns.back().name == "6");
  const SequenceData mixed = read(table("Year Mnth Day Hr rain(mm) tmax(C)", 9, [](int i) {
    return concat("2023 01 1", i, " 12", replaced(readings(i, 2), ",", "\t"));
  }));
  CHECK((mixed.options.target == Names{"rain(mm)", "tmax(C)"} &&
         mixed.timeline.label(0) == "2023-01-10 12:00:00"));

  for (const std::string& data : {repeat(20, [](int i) { return concat(i, ":0.5:7:x\n"); }),
                                  repeat(20, [](int) { return "red,small,round\n"; })}) {
    CHECK_ERROR(task_of(data), DataError, "neither prose nor a table");
    CHECK(task_of(data, {.task = "lm"}) == "lm");
  }
  CHECK_ERROR(task_of(repeat(70000, [](int) { return "1,"; })), DataError, "limit of 65536 columns");
  CHECK(task_of("你好，世界。\n今天天气很好\n") == "lm");
  CHECK(task_of("anna\nbob\ncarla\n") == "lm");
}

TEST_CASE("A column past the limit of categories gets that limit's error") {
  const std::string many =
      table("k,x,y", 2100, [](int i) { return concat('k', i % 1025, ',', i % 7, ',', i % 11); });
  CHECK_ERROR(read(many, {.categories = {"k"}}), DataError, "limit of 1024 categories");
  CHECK_ERROR(read(many, {.features = {"k", "x"}}), DataError, "limit of 1024 categories");
  CHECK(task_of(many) == "regress");
}

TEST_CASE("Control characters never reach a terminal") {
  const TemporaryFolder folder;
  const Inspection found = inspect(folder.write("a.csv", table("text,label,\u009B1m", 8, [](int i) {
                                                  return concat(sentence(i), ",\u009B2J\x7F", i % 2, ",1.5");
                                                })));
  REQUIRE((found.labels.size() == 2 && found.warnings.size() == 1));
  for (const std::string& text : {to_string(found), to_json(found), found.warnings[0]})
    CHECK(text.find_first_of("\x9B\x7F") == std::string::npos);
  CHECK(to_json(found).find("\\u009b2J\\u007f") != std::string::npos);
}

TEST_CASE("Many columns are found by name in linear time") {
  constexpr int width = 8000;
  const std::string wide = table("Y" + repeat(width, [](int i) { return concat(",C", i, "_X"); }), 3,
                                 [](int i) { return concat(i, readings(i, width)); });
  DataOptions options = {.task = "regress", .target = {"Y"}};
  const auto seconds = [&] {
    const std::clock_t start = std::clock();
    REQUIRE(read(wide, options).inputs.width() == width);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  const double unnamed = seconds();
  for (int i = 0; i < width; ++i) options.features.push_back(concat('c', i, "_x"));
  CHECK(seconds() < 10 * unnamed + 0.1);
}
