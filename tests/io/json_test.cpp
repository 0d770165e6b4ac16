#include <clocale>
#include <cmath>
#include <cstdlib>
#include <random>

#include <trainer/detail/concat.hpp>
#include <trainer/detail/json.hpp>

#include "support/resigned.hpp"
#include "support/test.hpp"

using namespace trainer;
using detail::concat;
using detail::Json;

TEST_CASE("JSON keeps text, order and every bit of a number") {
  const std::string text = "</script>\"\\\n\x01\xE2\x82\xAC";
  const Json json = Json::parse(
      Json().set("z", text).set("a", std::vector{0.1, 1e-300, 3.0, std::nan("")}).set("f", 0.3F).dump(true));
  CHECK(json.keys() == std::vector<std::string>{"z", "a", "f"});
  CHECK(json["z"].as<std::string>() == text);
  CHECK(json["a"].dump() == "[0.1,1e-300,3,null]");
  CHECK(json["f"].as<float>() == 0.3F);
  CHECK(Json("\xFF").dump() == "\"\xEF\xBF\xBD\"");
  CHECK_ERROR(json["z"].as<int>(), DataError, "whole number");
  CHECK_ERROR(Json(1LL << 40).as<int>(), DataError, "out of range");
  CHECK_ERROR(Json::parse(std::string(100'000, '[')), DataError, "nested");
  // The hashes in stored checkpoints are of these very forms.
  CHECK(Json().push(1e-4F).push(0.3F).push(1e5).push(12345678848.0F).push(-0.0).dump() ==
        "[1e-04,0.3,1e+05,12345678848,-0]");
}

TEST_CASE("changing a JSON value leaves its copies and parts as they were") {
  Json whole = Json::parse(R"({"a":[1],"b":{}})");
  const Json copy = whole;
  Json part = whole["a"];
  part.push(2);
  whole.set("b", whole).set("c", part);
  CHECK(copy.dump() == R"({"a":[1],"b":{}})");
  CHECK(part.dump() == "[1,2]");
  CHECK(whole.dump() == R"({"a":[1],"b":{"a":[1],"b":{}},"c":[1,2]})");
}

TEST_CASE("changed JSON gets an error, or is read as what it is written as") {
  const std::string good =
      R"({"a":[1,-2.5e-3,true,null,{}],"b":{"c":"\u00e6\n","d":[[18446744073709551615]]}})";
  std::mt19937 random(3);
  int read = 0;
  const int rounds = test::fuzz_rounds(2000);
  for (int round = 0; round < rounds; ++round) {
    std::string text = good;
    text.replace(random() % text.size(), random() % 3, good, random() % good.size(), random() % 3);
    const std::vector<char> exact(text.begin(), text.end());  // with no zero after it
    std::string written;
    try {
      written = Json::parse({exact.data(), exact.size()}).dump();
    } catch (const DataError&) {
      continue;
    }
    CHECK(Json::parse(written).dump() == written);
    ++read;
  }
  CHECK(read > rounds / 10);
  CHECK(read < rounds);
}

TEST_CASE("the host's locale changes no number that is read or written") {
  // The decimal mark of this one takes two bytes.
  const test::TemporaryFolder folder;
  folder.write("definition",
               "LC_NUMERIC\ndecimal_point \"<U066B>\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
  const std::string make =
      concat("cd '", folder.path(), "' && localedef -c -f UTF-8 -i ./definition ./odd >/dev/null 2>&1");
  [[maybe_unused]] const int warned = std::system(make.c_str());  // NOLINT(bugprone-command-processor)
  setenv("LOCPATH", folder.path().c_str(), 1);
  if (std::setlocale(LC_NUMERIC, "odd") == nullptr)
    return test::skip("localedef or its character maps are missing");
  const std::string written = concat(Json::parse("[1234.5,1234567,-1.5e-07]").dump(), ' ', 1234.5, ' ',
                                     1234567, ' ', detail::format_bytes(1536));
  std::setlocale(LC_NUMERIC, "C");
  CHECK(written == "[1234.5,1234567,-1.5e-07] 1234.5 1234567 1.5 KiB");
}
