// Seeded damage to a checkpoint's files. A reader takes it or throws std::invalid_argument, and
// under the sanitizers it touches nothing outside the file.
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string_view>

#include "checkpoint/safetensors.hpp"
#include "models/model.hpp"
#include "support/reference.hpp"

namespace longwave::test {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 26> kOddValues = {"0",
                                                         "1",
                                                         "-1",
                                                         "3",
                                                         "2.5",
                                                         "1e308",
                                                         "1e-320",
                                                         "65536",
                                                         "2147483647",
                                                         "2147483648",
                                                         "4294967296",
                                                         "4611686018427387904",
                                                         "9223372036854775807",
                                                         "18446744073709551615",
                                                         "18446744073709551616",
                                                         "null",
                                                         "true",
                                                         "\"\"",
                                                         "\"F32\"",
                                                         "\"\\u0000\"",
                                                         "[]",
                                                         "[0]",
                                                         "[[]]",
                                                         "[-1,4294967296]",
                                                         "{}",
                                                         "{\"a\":{}}"};

class Mutator {
 public:
  size_t below(size_t bound) { return random_() % bound; }

  std::string damage(std::string json) {
    for (size_t changes = 1 + below(2); changes > 0 && !json.empty(); --changes) {
      const size_t at = below(json.size());
      switch (below(8)) {
        case 0:
          json[at] = static_cast<char>(below(256));
          break;
        case 1:
          json.erase(at, below(40));
          break;
        case 2:
          json.insert(at, json.substr(below(json.size()), below(40)));
          break;
        default:
          replace_value_after(json, at);
      }
    }
    return json;
  }

 private:
  /// Mostly leaves valid JSON, and so reaches the checks behind the parser.
  void replace_value_after(std::string& json, size_t at) {
    const size_t before = json.find_first_of(":[", at);
    const size_t end = json.find_first_of(",]}[{", before + 1);
    if (before == std::string::npos || end == std::string::npos) return;
    json.replace(before + 1, end - before - 1, kOddValues[below(kOddValues.size())]);
  }

  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
  std::mt19937_64 random_{1};
};

TEST(Fuzz, SafetensorsAreRefusedOrFillTheirFile) {
  const std::string header =
      R"({"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},)"
      R"("b":{"dtype":"F32","shape":[1],"data_offsets":[12,16]},)"
      R"("c":{"dtype":"I8","shape":[0,5],"data_offsets":[16,16]}})";
  constexpr int kRounds = 5000;
  Mutator mutator;
  int taken = 0;
  for (int round = 0; round < kRounds; ++round) {
    const std::string damaged = mutator.damage(header);
    uint64_t length = damaged.size();
    if (mutator.below(10) == 0) length ^= uint64_t{1} << mutator.below(64);
    std::string bytes(sizeof(length), '\0');
    std::memcpy(bytes.data(), &length, sizeof(length));
    bytes += damaged + std::string(16, '\1');
    if (mutator.below(10) == 0) bytes.resize(mutator.below(bytes.size() + 8));
    const std::vector<char> exact(bytes.begin(), bytes.end());  // With no spare room behind it.
    const auto file = std::as_bytes(std::span(exact));
    try {
      size_t filled = sizeof(length) + length;
      for (const auto& [name, tensor] : parse_safetensors(file, "fuzzed")) {
        ASSERT_GE(tensor.bytes.data(), file.data()) << damaged;
        ASSERT_LE(tensor.bytes.data() + tensor.bytes.size(), file.data() + file.size()) << damaged;
        filled += tensor.bytes.size();
      }
      ASSERT_EQ(filled, file.size()) << damaged;
      ++taken;
    } catch (const std::invalid_argument& error) {
      ASSERT_NE(std::string_view(error.what()).find("fuzzed"), std::string::npos) << error.what();
    } catch (const std::exception& error) {
      FAIL() << error.what() << '\n' << damaged;
    }
  }
  EXPECT_GT(taken, kRounds / 100);
  EXPECT_LT(taken, kRounds / 2);
}

class FuzzedFolder : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    fs::create_directories(folder_);
    for (const auto& entry : fs::directory_iterator(original_)) {
      fs::create_symlink(entry.path(), folder_ / entry.path().filename());
    }
  }
  void TearDown() override { fs::remove_all(folder_); }

  void fuzz(const char* name, int rounds) {
    std::stringstream text;
    text << std::ifstream(original_ / name).rdbuf();
    Mutator mutator;
    int taken = 0;
    for (int round = 0; round < rounds; ++round) {
      const std::string damaged = mutator.damage(text.str());
      replace(name, damaged);
      try {
        load_model(folder_.string());
        ++taken;
      } catch (const std::invalid_argument& error) {
        ASSERT_STRNE(error.what(), "");
      } catch (const std::exception& error) {
        FAIL() << error.what() << '\n' << damaged;
      }
    }
    replace(name, text.str());
    EXPECT_GT(taken, 0);
    EXPECT_LT(taken, rounds);
  }

  fs::path original_ = checkpoint_path(GetParam());

 private:
  void replace(const char* name, const std::string& text) {
    fs::remove(folder_ / name);
    std::ofstream(folder_ / name) << text;
  }

  fs::path folder_ = fs::path(testing::TempDir()) / ("longwave-fuzz-" + std::to_string(getpid()));
};

TEST_P(FuzzedFolder, LoadsOrIsRefused) {
  fuzz("config.json", 250);
  if (fs::exists(original_ / "hf_quant_config.json")) fuzz("hf_quant_config.json", 250);
  if (fs::exists(original_ / "model.safetensors.index.json")) {
    fuzz("model.safetensors.index.json", 500);
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, FuzzedFolder, testing::ValuesIn(kCheckpoints));
INSTANTIATE_TEST_SUITE_P(Quantised, FuzzedFolder, testing::ValuesIn(kQuantisedCheckpoints));
INSTANTIATE_TEST_SUITE_P(Experts, FuzzedFolder, testing::ValuesIn(kExpertCheckpoints));
INSTANTIATE_TEST_SUITE_P(Recurrent, FuzzedFolder, testing::ValuesIn(kRecurrentCheckpoints));
INSTANTIATE_TEST_SUITE_P(Gemma4, FuzzedFolder, testing::ValuesIn(kGemma4Checkpoints));

}  // namespace
}  // namespace longwave::test
