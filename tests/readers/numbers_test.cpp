// Numbers and names come out of a file as they went in.
#include <zlib.h>

#include <algorithm>
#include <clocale>
#include <fstream>
#include <locale>

#include <trainer/dataset.hpp>
#include <trainer/detail/concat.hpp>
#include <trainer/inspect.hpp>

#include "files.hpp"
#include "readers.hpp"
#include "text/numbers.hpp"

using namespace trainer;
using namespace test;
using detail::concat;

namespace {

template <class T>
std::string bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

std::string npy(const std::string& type, const std::string& shape, const std::string& items,
                bool fortran = false) {
  std::string header = concat("{'descr': '", type, "', 'fortran_order': ", fortran ? "True" : "False",
                              ", 'shape': (", shape, ",), }");
  header.resize(117, ' ');
  return std::string("\x93NUMPY\1\0\x76\0", 10) + header + '\n' + items;
}

/// A zip archive without compression.
std::string npz(const std::vector<std::pair<std::string, std::string>>& arrays) {
  const auto number = [](std::size_t value, int size) {
    return bytes_of<std::uint64_t>({value}).substr(0, size);
  };
  std::string members, directory;
  for (const auto& [name, bytes] : arrays) {
    const std::string facts =
        number(20, 8) + number(0x21, 2) +
        number(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()), 4) +
        number(bytes.size(), 4) + number(bytes.size(), 4) + number(name.size() + 4, 4);
    directory += concat("PK\1\2", number(20, 2), facts, std::string(10, '\0'), number(members.size(), 4),
                        name, ".npy");
    members += concat("PK\3\4", facts, name, ".npy", bytes);
  }
  return concat(members, directory, "PK\5\6", number(0, 4), number(arrays.size(), 2),
                number(arrays.size(), 2), number(directory.size(), 4), number(members.size(), 4),
                number(0, 2));
}

SequenceData open(const std::string& contents, const DataOptions& options = {}) {
  const TemporaryFolder folder;  // a mapping outlives its file's name
  return open_sequences(folder.write("data.csv", contents), options);
}

}  // namespace

TEST_CASE("Numbers with a large offset keep their differences") {
  std::vector<double> values;
  std::string table = "y\n", ts = "@classLabel true a\n@data\n";
  for (int i = 0; i < 40; ++i) {
    values.push_back(1e9 + i % 20);
    table += concat(1'000'000'000 + i % 20, '\n');
    ts += concat(1'000'000'000 + i % 20, i < 39 ? "," : ":a\n");
  }
  const std::string array = npy("<f8", "40", bytes_of(values));
  for (const std::string& file : {table, ts, array, npz({{"x", array}})}) {
    const SequenceData data = open(file);
    const Table& numbers = data.inputs.width() > 0 ? data.inputs : data.targets;
    REQUIRE(numbers.rows() == 40);
    for (std::size_t row = 0; row < 40; ++row) REQUIRE(numbers.value(row, 0) == values[row]);
    CHECK(data.warnings.empty());
  }
  const SequenceData plain = read(table);
  CHECK((plain.targets.columns[0].offset == 0 && plain.targets.values[7] == 1e9F));
  CHECK(warns(plain, "open_sequences"));
  const TemporaryFolder folder;
  CHECK(to_json(inspect(folder.write("a.csv", table))).find("\"max\": 1000000019,") != std::string::npos);
  CHECK(std::isnan(open(table, {.missing = {"1000000001"}}).targets.at(1, 0)));
  CHECK(open(table, {.missing = {"1000000001"}}).targets.value(2, 0) == 1e9 + 2);
  CHECK(open("y\n2388.06\n2388.04\n2388.08\n").targets.values ==
        std::vector<float>{2388.06F, 2388.04F, 2388.08F});
}

TEST_CASE("Numbers that no offset saves are refused") {
  std::string levels = "id,x,y\n";
  for (int i = 0; i < 40; ++i)
    levels += concat(i % 2, ',', i % 7, ',', (i % 2 + 1) * 1'000'000'000 + i % 9, '\n');
  CHECK_ERROR(open(levels, {.task = "forecast"}), DataError, "\"y\" has changes too small");
  CHECK(warns(open(levels, {.task = "forecast", .target = {"x"}}), "\"y\" has changes too small"));
  for (const double size : {1e60, 1e-60})
    CHECK_ERROR(open(npy("<f8", "3", bytes_of<double>({size, 2 * size, 3 * size}))), DataError,
                "limits of a number");
  CHECK(std::isnan(
      open(npy("<f8", "2", bytes_of<double>({1e300, 2})), {.missing = {"1e300"}}).targets.at(0, 0)));
  CHECK_ERROR(open("a,b\n1e60,1.5\n2e60,2\n3e60,4\n"), DataError,
              "line 2: \"1e60\" in column \"a\" is past the limit");
  CHECK_ERROR(open("@classLabel true a\n@data\n1e60,2:a\n"), DataError, "limits of a number");
}

TEST_CASE("Labels and ids keep all their digits") {
  const std::string x = npy("<f4", "2, 2, 1", bytes_of<float>({1, 2, 3, 4}));
  const auto labels = [&](const std::string& type, const std::string& items) {
    return read(npz({{"x", x}, {"y", npy(type, "2", items)}}), {.task = "classify"}).labels.words();
  };
  CHECK(labels("<i4", bytes_of<std::int32_t>({16777216, 16777217})) == Names{"16777216", "16777217"});
  CHECK(labels("<f8", bytes_of<double>({16777217, 0.1F})) == Names{"16777217", "0.1"});
  CHECK(labels("<u8", bytes_of<std::uint64_t>({UINT64_MAX, UINT64_MAX - 1})) ==
        Names{"18446744073709551615", "18446744073709551614"});

  const std::string big = "1234567890123456789";
  const SequenceData data =
      read(replaced("id,x,label\n@0,1,@1\n@0,2,@1.0\n@1,3,-@2\n@1,5,-@2\n", "@", big), {.task = "classify"});
  CHECK(data.ids.words() == Names{big + "0", big + "1"});
  CHECK(data.labels.words() == Names{big + "1", "-" + big + "2"});
  CHECK(shown(read("a;b\n010;0099,5\n008;-010\n007;1\n").targets) == "10 99.5 8 -10 7 1");
}

TEST_CASE("An array that is not used can't fail an archive") {
  const std::string x = npy("<f4", "2, 2, 1", bytes_of<float>({1, 2, 3, 4})), y = npy("|u1", "2", "\1\2");
  const SequenceData data = read(npz({{"notes", npy("|O", "1", "pickle")},
                                      {"x", x},
                                      {"dates", npy("<M8[D]", "1", "12345678")},
                                      {"y", y},
                                      {"junk", "no array"}}));
  CHECK(shown(data.inputs) == "1 2 3 4");
  CHECK(warns(data, "\"dates\" is left out"));
}

TEST_CASE("Arrays may have a class for each step, or a series a row") {
  const std::string x = npy("<f4", "2, 3, 1", bytes_of<float>({1, 2, 3, 4, 5, 6}));
  const SequenceData steps =
      read(npz({{"x", x}, {"y", npy("|u1", "2, 3", "\1\2\3\2\2\1")}, {"lengths", npy("|u1", "2", "\2\3")}}),
           {.task = "classify"});
  CHECK(steps.labels_per_step);
  CHECK(steps.label_ids == std::vector<std::int32_t>{0, 1, 1, 1, 0});

  const SequenceData rows =
      read(npy("<f4", "2, 3", bytes_of<float>({1, 2, NAN, 4, 5, 6})), {.task = "forecast", .format = "ucr"});
  CHECK(rows.starts == std::vector<std::uint32_t>{0, 2, 5});
  CHECK(shown(rows.targets) == "1 2 4 5 6");
  CHECK(read(npy("<f4", "3, 2", bytes_of<float>({1, 2, 3, 4, 5, 6})), {.future = {"2"}}).options.target ==
        Names{"1"});
}

TEST_CASE("A plain array past the limit of other files stays in its file") {
  constexpr std::size_t sequences = 3, steps = 100'000'000;
  const TemporaryFolder folder;
  const auto x =
      folder.write("x.npy", npy("<f4", concat(sequences, ", ", steps, ", 2"), bytes_of<float>({1, 2, 3, 4})));
  std::filesystem::resize_file(x, 128 + sequences * steps * 8 - 8);
  std::ofstream(x, std::ios::binary | std::ios::app) << bytes_of<float>({5, 6});
  // Unlike open_sequences(), this makes no sweep for warnings over the 2.4 GB, which are a hole on the disk.
  const SequenceData data = internal::read_array_sequences(x, {.target = {"2"}}, Labels::required);
  REQUIRE(data.inputs.rows() == sequences * steps);
  CHECK((data.inputs.at(1, 0) == 3 && data.targets.at(sequences * steps - 1, 0) == 6 &&
         data.inputs.values.empty()));
  CHECK_ERROR(read(npy("<f4", "5", "1234")), DataError, "cut off");
  CHECK_ERROR(read(npy("<f4", "1", "12345")), DataError, "more data");
}

TEST_CASE("Random arrays read alike in each type and order, mapped or not") {
  for (int seed = 0; seed < 150; ++seed) {
    Random random(seed);
    const std::size_t sequences = 2 + random.below(3), steps = 2 + random.below(200),
                      width = 2 + random.below(5);
    const std::size_t target = random.below(width);
    const bool fortran = random.below(2) == 0, big_endian = random.below(2) == 0, wide = random.below(2) == 0;
    const double offset = wide && random.below(2) == 0 ? 1e12 : 0;
    CAPTURE(seed);

    std::string items(sequences * steps * width * (wide ? 8 : 4), '\0');
    std::vector<double> expected[2];  // inputs and targets
    std::vector<std::uint32_t> starts{0};
    for (std::size_t s = 0; s < sequences; ++s) {
      const std::size_t length = s == 0 ? steps : random.below(steps + 1);
      starts.push_back(starts.back() + length);
      for (std::size_t i = 0; i < steps * width; ++i) {
        const std::size_t t = i / width, column = i % width;
        const double value = t < length ? offset + static_cast<double>(random.below(30)) * 2 + t % 2 : NAN;
        if (t < length) expected[column == target].push_back(value);
        std::string item = wide ? bytes_of<double>({value}) : bytes_of<float>({static_cast<float>(value)});
        if (big_endian) std::reverse(item.begin(), item.end());
        const std::size_t at = fortran ? (column * steps + t) * sequences + s : s * steps * width + i;
        items.replace(at * item.size(), item.size(), item);
      }
    }
    const std::string array = npy(concat(big_endian ? '>' : '<', wide ? "f8" : "f4"),
                                  concat(sequences, ", ", steps, ", ", width), items, fortran);
    for (const bool mapped : {true, false}) {
      const SequenceData data = open(mapped ? array : npz({{"x", array}}), {.target = {concat(target + 1)}});
      REQUIRE(data.starts == starts);
      for (const int side : {0, 1}) {
        const Table& table = side == 0 ? data.inputs : data.targets;
        REQUIRE((table.values.empty() == mapped && table.rows() == starts.back()));
        const std::size_t first = random.below(table.rows());
        std::vector<float> tail((table.rows() - first) * table.width());
        table.copy_rows(first, table.rows() - first, tail.data());
        std::vector<double> found;
        found.reserve(expected[side].size());
        for (std::size_t i = 0; i < first * table.width(); ++i)
          found.push_back(table.value(i / table.width(), i % table.width()));
        for (std::size_t i = 0; i < tail.size(); ++i)
          found.push_back(table.columns[i % table.width()].offset + tail[i]);
        REQUIRE((found == expected[side]));
        CHECK_ERROR(table.copy_rows(1, table.rows(), nullptr), InvalidArgument, "has no");
      }
    }
  }
}

TEST_CASE("Random tables keep each series' steps, at any offset, in any order of rows and under any locale") {
  struct Commas : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    std::string do_grouping() const override { return "\3"; }
  };
  const struct HostLocale {
    std::locale before = std::locale::global(std::locale(std::locale(), new Commas));
    HostLocale() { std::setlocale(LC_ALL, "de_DE.UTF-8"); }  // where it is installed
    ~HostLocale() { std::locale::global(before); }
  } locale;

  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const std::size_t series = 2 + random.below(4), steps = 8 + random.below(30);
    const double offset = std::pow(10.0, random.below(13));
    const bool json = random.below(2) == 0;
    std::vector<double> values(series * steps);
    std::string file = json ? "" : "store,item,t,y\n";
    for (const std::size_t i : random.permutation(values.size())) {
      values[i] = offset + static_cast<double>(random.below(80)) / 4;
      const std::string cells[] = {concat(i / steps / 2), concat(i / steps % 2), concat(i % steps),
                                   internal::format_number(values[i])};
      file += json ? concat("{\"store\": ", cells[0], ", \"item\": ", cells[1], ", \"t\": ", cells[2],
                            ", \"y\": ", cells[3], "}\n")
                   : concat(cells[0], ',', cells[1], ',', cells[2], ',', cells[3], '\n');
    }
    CAPTURE(seed, file);
    const SequenceData data = open(file, {.task = "forecast", .time = {"t"}, .id = "store,item"});
    REQUIRE(data.sequences() == series);
    std::vector<double> found(values.size());
    for (std::size_t s = 0; s < series; ++s) {
      const std::size_t index =
          std::stoul(data.id_columns[0].values[s]) * 2 + std::stoul(data.id_columns[1].values[s]);
      for (std::size_t t = 0; t < data.length(s); ++t)
        found.at(index * steps + t) = data.targets.value(data.starts[s] + t, 0);
    }
    REQUIRE(found == values);
  }
}
