#include "inspect_binding.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine/inspect.hpp"
#include "gil.hpp"

namespace longwave {
namespace {

namespace nb = nanobind;

void bind_plan(nb::module_& module) {
  nb::class_<Traffic>(module, "Traffic")
      .def_ro("tasks", &Traffic::tasks)
      .def_ro("cross_die_signals", &Traffic::cross_die_signals)
      .def_ro("per_tile_signals", &Traffic::per_tile_signals)
      .def_ro("hbm_read_bytes", &Traffic::hbm_read_bytes)
      .def_ro("busiest_die", &Traffic::busiest_die)
      .def_ro("compulsory_bytes", &Traffic::compulsory_bytes)
      .def_prop_ro("l2_hit_rate", &Traffic::l2_hit_rate);

  nb::class_<WeightPatch>(module, "WeightPatch")
      .def_ro("die", &WeightPatch::die)
      .def_ro("worker", &WeightPatch::worker)
      .def_ro("first_row", &WeightPatch::first_row)
      .def_ro("rows", &WeightPatch::rows)
      .def_ro("first_col", &WeightPatch::first_col)
      .def_ro("cols", &WeightPatch::cols)
      .def_ro("row_tile", &WeightPatch::row_tile);

  nb::class_<MatrixReaders>(module, "MatrixReaders")
      .def_ro("name", &MatrixReaders::name)
      .def_ro("rows", &MatrixReaders::rows)
      .def_ro("cols", &MatrixReaders::cols)
      .def_ro("patches", &MatrixReaders::patches);

  nb::class_<RanksReport>(module, "RanksReport")
      .def_ro("algorithm", &RanksReport::algorithm)
      .def_ro("all_reduces", &RanksReport::all_reduces)
      .def_ro("message_bytes", &RanksReport::message_bytes)
      .def_ro("mesh_us", &RanksReport::mesh_us)
      .def_ro("ring_us", &RanksReport::ring_us)
      .def_ro("mesh_step_ms", &RanksReport::mesh_step_ms)
      .def_ro("ring_step_ms", &RanksReport::ring_step_ms);

  nb::class_<PlanReport>(module, "PlanReport")
      .def_ro("placement", &PlanReport::placement)
      .def_ro("die_workers", &PlanReport::die_workers)
      .def_ro("traffic", &PlanReport::traffic)
      .def_ro("matrices", &PlanReport::matrices)
      .def_ro("ranks", &PlanReport::ranks)
      .def_ro("weight_bytes", &PlanReport::weight_bytes)
      .def_ro("distinct_experts", &PlanReport::distinct_experts)
      .def_ro("card_bytes", &PlanReport::card_bytes);

  module.def(
      "report_plan",
      [](const std::filesystem::path& model, const EngineOptions& options,
         const std::string& target, int batch,
         int context) { return report_plan(model.string(), options, target, batch, context); },
      ReleaseGil());
}

void bind_trace(nb::module_& module) {
  nb::class_<TraceEvent>(module, "TraceEvent")
      .def_ro("die", &TraceEvent::die)
      .def_ro("worker", &TraceEvent::worker)
      .def_ro("kind", &TraceEvent::kind)
      .def_ro("task", &TraceEvent::task)
      .def_ro("reached_ns", &TraceEvent::reached_ns)
      .def_ro("started_ns", &TraceEvent::started_ns)
      .def_ro("finished_ns", &TraceEvent::finished_ns);

  nb::class_<Trace>(module, "Trace")
      .def_ro("device", &Trace::device)
      .def_ro("device_name", &Trace::device_name)
      .def_ro("events", &Trace::events);

  module.def(
      "trace_step",
      [](const std::filesystem::path& model, const EngineOptions& options, int batch, int context) {
        return trace_step(model.string(), options, batch, context);
      },
      ReleaseGil());
}

}  // namespace

void bind_inspection(nb::module_& module) {
  bind_plan(module);
  bind_trace(module);
}

}  // namespace longwave
