// The tasks that take what the ranks of a sharded model have sent; see abi/exchange.hpp.
#pragma once

#include "kernels/gemm/epilogue.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// kSum.
template <Batch kBatch, class Tasks>
LONGWAVE_DEVICE void sum_ranks(const Launch& argument, Tasks& tasks) {
  constexpr bool kWide = kBatch == Batch::kWide;
  constexpr int kRows = kTeamRows<kBatch>;
  const Task& task = tasks.task();
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Launch& launch = Arch::reread(argument);
    const Epilogue<kBatch> epilogue(launch, task, pass);
    tasks.wait();
    Pair residuals[kRows];
    Pair sums[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) residuals[i] = epilogue.residual(team() + i * kTeams);
    epilogue.receive(team(), sums);
    if constexpr (kWide) {
#pragma unroll
      for (Pair& pair : sums) {
        for (float& sum : pair.at) sum = product(sum, epilogue.op().factor);
      }
    }
    epilogue.finish_hidden(team(), sums, residuals);
  }
}

/// kGather.
template <Batch kBatch, class Tasks>
LONGWAVE_DEVICE void gather_logits(const Launch& argument, Tasks& tasks) {
  const Task& task = tasks.task();
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Launch& launch = Arch::reread(argument);
    const Epilogue<kBatch> epilogue(launch, task, pass, /*takes_bias=*/false);
    tasks.wait();
    for (int first_row = 0; first_row < launch.step.row_count; first_row += kTeams) {
      const int row = first_row + team();
      const int output = epilogue.output_of(row);
      Pair logits{};
      if (output >= 0) logits = receive_logits<Side>(launch.exchange, output, epilogue.feature());
      epilogue.write_logits(row, logits.at[0], logits.at[1]);
    }
  }
}

}  // namespace longwave::kernels
