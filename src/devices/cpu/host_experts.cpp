// The stages of the experts alone, each layer's with a plan of its own.
#include "devices/host_experts.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "devices/cpu/cpu.hpp"
#include "devices/cpu/executor.hpp"
#include "devices/cpu/host.hpp"
#include "devices/cpu/tasks.hpp"

namespace longwave::cpu {
namespace {

/// The router, and the experts' two GEMMs.
constexpr int kStages = 3;

struct ExpertLayer {
  std::vector<float> norm;
  Plan plan;
};

bool starts_experts(const Program& program, const Stage& stage) {
  return stage.kind == TaskKind::kGemm && program.ops[stage.op].on_host &&
         program.ops[stage.op].ending == Ending::kGated;
}

/// Their sums end as a branch, with no factor.
Program experts_of(const Program& whole) {
  Program part = whole;
  part.attentions.clear();
  part.recurrences.clear();
  part.stages.clear();
  part.vocab = 1;
  for (const Stage& stage : whole.stages) {
    if (!starts_experts(whole, stage)) continue;
    part.stages.insert(part.stages.end(), &stage - 1, &stage - 1 + kStages);
    part.stages.back().next_norm = {};
    part.ops[part.stages.back().op].ending = Ending::kBranch;
    part.ops[part.stages.back().op].factor = 1;
  }
  return part;
}

WeightBytes fitting_bytes(const Program& program, const Host& host) {
  const WeightBytes bytes = weight_bytes(program);
  if (bytes.total <= host.available_bytes) return bytes;
  throw OutOfMemory("not enough memory: " + format_bytes(host.available_bytes) +
                    " is available, but the experts take " + format_bytes(bytes.total));
}

class CpuExperts final : public HostExperts {
 public:
  CpuExperts(const Program& whole, const BackendOptions& options, const Kernels& kernels,
             const Host& host)
      : program_(experts_of(whole)),
        bytes_(fitting_bytes(program_, host)),
        team_(options.workers > 0 ? options.workers : host.cores),
        work_(program_,
              load_weights(program_, team_,
                           packing_lanes(options.weights, kernels, bytes_.per_step, host),
                           options.on_progress),
              kernels, no_cache_, limits(), {}),
        executor_(team_, std::chrono::nanoseconds(kCpuDeadlineNs),
                  [this](const Task& task, int worker) {
                    (task.kind == TaskKind::kGemm ? run_gemm : run_experts)(task, work_,
                                                                            scratch_[worker]);
                  }) {
    scratch_.reserve(team_.workers());
    for (int worker = 0; worker < team_.workers(); ++worker)
      scratch_.emplace_back(program_, kMaxRows, kernels);
    Program own{.ops = program_.ops, .attentions = {}, .stages = {}, .hidden = program_.hidden};
    for (const Stage& stage : whole.stages) {
      if (!starts_experts(whole, stage)) continue;
      own.stages.assign(&stage - 1, &stage - 1 + kStages);
      const Norm& norm = (&stage - 2)->next_norm;
      layers_[stage.layer] = {norm.present() ? norm.factors() : std::vector<float>(own.hidden, 1),
                              make_plan(own, {}, Topology::even(1, team_.workers()))};
    }
  }

  [[nodiscard]] Bytes bytes() const override {
    const WeightBytes& saved = work_.weights.packed_away;
    return {bytes_.total - saved.total, bytes_.per_step - saved.per_step,
            bytes_.expert - saved.expert};
  }
  [[nodiscard]] ExpertStats stats() const override { return work_.expert_stats; }

  void run(int layer, std::span<const float> residuals, std::span<uint16_t> sums,
           int stride) override {
    const ExpertLayer& own = layers_.at(layer);
    const int hidden = program_.hidden;
    const auto rows = static_cast<int>(residuals.size() / stride);
    work_.begin_step(std::span(rows_).first(rows), {});
    for (int row = 0; row < rows; ++row) {
      const float* residual = &residuals[int64_t{row} * stride];
      const std::span normed(work_.residual[row], hidden);
      std::ranges::transform(std::span(residual, hidden), own.norm, normed.begin(),
                             std::multiplies{});
      work_.normed[0].write(row, 0, normed);
      std::fill_n(work_.squares[row], ceil_div(hidden, kTileRows), 0.0F);
      work_.squares[row][0] = sum_of_squares(residual, hidden);
    }
    executor_.run(own.plan, program_);
    for (int row = 0; row < rows; ++row) {
      work_.kernels.narrow({work_.branches[0].values[row], static_cast<size_t>(hidden)},
                           &sums[int64_t{row} * stride]);
    }
  }

 private:
  static BackendInfo limits() {
    BackendInfo info;
    info.max_rows = kMaxRows;
    return info;
  }

  Program program_;  // whose tensors are not read after loading
  WeightBytes bytes_;
  Team team_;
  KvCache no_cache_{{}, {}, {}, 0, 0, kMaxRows};
  Workspace work_;
  std::vector<Scratch> scratch_;  // by worker
  Executor executor_;
  std::map<int, ExpertLayer> layers_;
  std::array<Row, kMaxRows> rows_{};  // Only their number is read.
};

}  // namespace

std::unique_ptr<HostExperts> make_experts(const Graph& graph, const BackendOptions& options) {
  return std::make_unique<CpuExperts>(fuse(graph), options, available_kernels().front(),
                                      inspect_host());
}

}  // namespace longwave::cpu
