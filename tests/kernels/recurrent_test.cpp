// Recurrent states in the step kernel and in prefill, on a model whose states last for hundreds of
// tokens. Its logits are held to Transformers' in families_test.cpp.
#include <array>

#include "devices/gpu/backend.hpp"
#include "devices/small_model.hpp"
#include "support/gpus.hpp"

namespace longwave::test {
namespace {

constexpr int kSlots = 3;
constexpr int kLength = 56;

/// Positions [first, end) of the one text, in a slot.
struct Piece {
  int32_t slot;
  int first;
  int end;
  int32_t from_state;
  std::map<int, int32_t> to_states;  ///< By position.
};

class GpuStates : public GpuTest<std::string> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    load(/*same_bits=*/true);
    whole_ = step({{0, 0, kLength, 0, {}}});
  }

  void load(bool same_bits) {
    BackendOptions options = rig_options();
    options.batch_invariant = same_bits;
    options.slots = kSlots;
    backend_ = std::make_unique<gpu::GpuBackend>(open(), model_, options);
    for (int32_t slot = 0; slot < kSlots; ++slot) backend_->map_pages(0, slot, 0, std::array{slot});
  }

  /// Each runs them as one step.
  void expect_the_same_bits(const std::vector<Piece>& pieces) {
    EXPECT_TRUE(step(pieces) == expected(pieces)) << "from position " << pieces[0].first;
  }
  void expect_the_logit_rule(const std::vector<Piece>& pieces) {
    EXPECT_LE(rms_error(step(pieces), expected(pieces)), reference_.tolerance())
        << "from position " << pieces[0].first;
  }

 private:
  [[nodiscard]] std::vector<float> expected(const std::vector<Piece>& pieces) const {
    std::vector<float> logits;
    for (const Piece& piece : pieces) {
      logits.insert(logits.end(), whole_.begin() + ptrdiff_t{piece.first} * model_.vocab,
                    whole_.begin() + ptrdiff_t{piece.end} * model_.vocab);
    }
    return logits;
  }

  std::vector<float> step(const std::vector<Piece>& pieces) {
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (const Piece& piece : pieces) {
      for (int position = piece.first; position < piece.end; ++position) {
        const auto kept = piece.to_states.find(position);
        outputs.push_back({{}, static_cast<int32_t>(rows.size())});
        rows.push_back({tokens_[position], piece.slot, position, piece.from_state,
                        kept != piece.to_states.end() ? kept->second : kNoState});
      }
    }
    backend_->submit(rows, outputs);
    backend_->collect();
    std::vector<float> logits(rows.size() * model_.vocab);
    backend_->read_logits(logits);
    return logits;
  }

  Reference reference_ = load_reference("recurrent/qwen3_5");
  Model model_ = load_model(checkpoint_path("recurrent/qwen3_5"));
  std::vector<TokenId> tokens_ = random_tokens(kLength, model_.vocab, 1);
  std::unique_ptr<gpu::GpuBackend> backend_;
  std::vector<float> whole_;
};

INSTANTIATE_TEST_SUITE_P(Gpus, GpuStates, testing::Values("cuda", "hip", "gfx942"),
                         [](const auto& test) { return test.param; });

TEST_P(GpuStates, GoBackToAnyRowThatKeptOne) {
  expect_the_same_bits({{1, 0, 2, 0, {{1, 4}}}});
  // As drafts do: the first row in place, and the others in spares.
  expect_the_same_bits({{1, 2, 6, 4, {{2, 4}, {3, 5}, {4, 6}, {5, 7}}}});
  expect_the_same_bits({{1, 3, 5, 4, {}}});
  expect_the_same_bits({{1, 4, 21, 5, {{4, 5}, {5, 8}, {12, 9}, {20, 10}}}});
  for (const auto& [first, state] : {std::pair{5, 5}, {6, 8}, {13, 9}, {21, 10}})
    expect_the_same_bits({{1, first, first + 1, state, {}}});
}

TEST_P(GpuStates, OfSequencesThatShareAStepStayApart) {
  expect_the_same_bits({{0, 0, 1, 0, {{0, 0}}}, {1, 0, 7, 1, {{6, 1}}}, {2, 0, 3, 2, {{2, 2}}}});
  expect_the_same_bits(
      {{0, 1, 2, 0, {{1, 0}}}, {1, 7, 23, 1, {{22, 1}}}, {2, 3, 12, 2, {{11, 2}}}});
  expect_the_same_bits({{0, 2, 4, 0, {}}, {1, 23, 24, 1, {}}, {2, 12, 15, 2, {}}});
}

// A state that is kept ends a chunk early.
TEST_P(GpuStates, AreKeptAndTakenUpByTheChunkedForm) {
  load(/*same_bits=*/false);
  expect_the_logit_rule({{0, 0, 3, 0, {{2, 0}}}, {1, 0, 41, 1, {{12, 4}, {40, 1}}}});
  expect_the_logit_rule({{0, 3, 31, 0, {{30, 0}}}, {1, 41, 55, 1, {{54, 1}}}});
  expect_the_logit_rule({{0, 31, 33, 0, {}}, {1, 55, 56, 1, {}}});
  expect_the_logit_rule({{1, 13, 15, 4, {}}});
}

}  // namespace
}  // namespace longwave::test
