// Runs the steps of one program: a model's, or a pass of its draft.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "devices/cpu/executor.hpp"
#include "devices/cpu/workspace.hpp"

namespace longwave::cpu {

class Runner {
 public:
  /// `weights` are of `program`. That, the team and the cache must outlive it.
  Runner(const Program& program, Weights weights, const Kernels& kernels, Team& team,
         KvCache& cache, const BackendInfo& limits, const BackendOptions& options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  [[nodiscard]] Workspace& work() { return work_; }
  [[nodiscard]] const Workspace& work() const { return work_; }

  void run(std::span<const Row> rows, std::span<const Output> outputs);

  /// Of the last step, as are the next.
  [[nodiscard]] std::span<const int32_t> tokens() const {
    return std::span(work_.tokens).first(work_.outputs.size());
  }
  void read_logits(std::span<float> logits) const;

 private:
  void run_shard(std::span<const Plan> pieces);
  const std::vector<Plan>& plan_for(const StepShape& shape);

  collective::Peers* peers_;
  Workspace work_;
  std::vector<Scratch> scratch_;  ///< By worker.
  Executor executor_;
  std::map<StepShape, std::vector<Plan>> plans_;
};

}  // namespace longwave::cpu
