// What `longwave plan` and `longwave trace` show: one decode step of `batch` sequences, which each
// have `cached_tokens`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "longwave/engine.hpp"
#include "plan/traffic.hpp"

namespace longwave {

/// A rectangle of a matrix of weights that one worker reads.
struct WeightPatch {
  int die = 0;
  int worker = 0;
  int first_row = 0;
  int rows = 0;
  int first_col = 0;
  int cols = 0;
  int row_tile = -1;  ///< Of the step's rows; -1 for all of them.
};

struct MatrixReaders {
  std::string name;
  int rows = 0;
  int cols = 0;
  std::vector<WeightPatch> patches;
};

/// A step on several cards, modelled. The ring's figures leave out its launches.
struct RanksReport {
  std::string algorithm;  ///< The mesh's choice.
  int all_reduces = 0;
  int64_t message_bytes = 0;
  double mesh_us = 0;  ///< One all-reduce,
  double ring_us = 0;
  double mesh_step_ms = 0;  ///< and the whole step.
  double ring_step_ms = 0;
};

/// With several ranks, it is rank 0's.
struct PlanReport {
  std::string placement;  ///< What "auto" came to.
  std::vector<int> die_workers;
  Traffic traffic;
  std::vector<MatrixReaders> matrices;  ///< The first layer's, and the head.
  std::optional<RanksReport> ranks{};
  int64_t weight_bytes = 0;  ///< Quantised, or in bf16.
  int64_t card_bytes = 0;
  double distinct_experts = 0;  ///< That a layer is taken to read; 0 for a dense model.
};

/// `model` is "synthetic:NAME" or a folder. It needs no device, and no weights.
PlanReport report_plan(const std::string& model, const EngineOptions& options,
                       const std::string& target, int batch, int cached_tokens);

/// One task, on the device's clock. The step starts at 0.
struct TraceEvent {
  int die = 0;
  int worker = 0;
  std::string kind;
  std::string task;
  int64_t reached_ns = 0;
  int64_t started_ns = 0;
  int64_t finished_ns = 0;
};

struct Trace {
  std::string device;
  std::string device_name;
  std::vector<TraceEvent> events;
};

/// Runs real steps on a GPU, after real prompts, and times the last.
Trace trace_step(const std::string& model, const EngineOptions& options, int batch,
                 int cached_tokens);

}  // namespace longwave
