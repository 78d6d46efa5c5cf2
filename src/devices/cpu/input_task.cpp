// The task that starts a draft's step.
#include <algorithm>

#include "devices/cpu/panels.hpp"
#include "devices/cpu/tasks.hpp"

namespace longwave::cpu {
namespace {

/// Sets the pieces of `joined` that the task's tiles touch, each whole.
void join_pieces(const Job& job, const Workspace& work, int row, float* joined) {
  const std::vector<op::Features::Piece>& pieces = job.weights.stage->pieces;
  const bool embeds = !job.weights.parts.empty();
  const int embedded = embeds ? pieces[0].size : 0;
  for (int piece = 0, first = 0; piece < std::ssize(pieces); first += pieces[piece++].size) {
    const auto& [size, norm] = pieces[piece];
    if (first + size <= job.task.first * kTileRows) continue;
    if (first >= (job.task.first + job.task.count) * kTileRows) return;
    const std::span values(joined + first, size);
    if (first < embedded) {
      const auto& table = std::get<Tensor>(job.weights.parts[0].values);
      read_f32(table, work.token_of(row) * table.cols, values);
    } else {
      std::copy_n(work.features_of(row) + first - embedded, size, values.begin());
    }
    if (!norm.present()) continue;
    const float scale = inverse_rms(sum_of_squares(values.data(), size), size, norm.epsilon);
    const std::vector<float>& factors = job.weights.piece_norms[piece];
    for (int i = 0; i < size; ++i) values[i] *= scale * factors[i];
  }
}

}  // namespace

void run_input(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  for (int row = 0; row < std::ssize(work.rows); ++row) {
    join_pieces(job, work, row, scratch.joined.data());
    for_each_panel(task, kTileRows, job.op.outputs, [&](int first, int count) {
      const std::span values = std::span(scratch.joined).subspan(first, count);
      if (job.op.ending == Ending::kProjected) {
        work.joined.of(job.op.outputs).write(row, first, values);
      } else {
        set_residual(job, work, row, first, values);
      }
    });
  }
}

}  // namespace longwave::cpu
