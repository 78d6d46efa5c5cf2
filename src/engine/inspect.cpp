#include "engine/inspect.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "cards/cards.hpp"
#include "devices/gpu/backend.hpp"
#include "devices/registry.hpp"
#include "distributed/collective/cost_model.hpp"
#include "engine/checks.hpp"
#include "engine/load.hpp"
#include "formats/matrix_bytes.hpp"
#include "graph/heads.hpp"
#include "graph/shard.hpp"
#include "models/model.hpp"

namespace longwave {
namespace {

void check_step(const Graph& graph, int batch, int cached_tokens) {
  if (batch < 1 || batch > kernels::kMaxRows) {
    throw std::invalid_argument("the batch is " + std::to_string(batch) +
                                ", but the step kernel's plans are for 1 to " +
                                std::to_string(kernels::kMaxRows) + " sequences");
  }
  if (cached_tokens < 0 || cached_tokens >= graph.max_positions) {
    throw std::invalid_argument("the context is " + std::to_string(cached_tokens) +
                                " cached tokens, but this model takes 0 to " +
                                std::to_string(graph.max_positions - 1));
  }
}

MatrixReaders readers_of(int op, const Plan& plan, const Program& program) {
  const int rows = program.ops[op].outputs;
  const int cols = program.ops[op].inputs;
  const int splits = plan.k_splits[op];
  MatrixReaders matrix{std::string(program.ops[op].name), rows, cols, {}};
  for (int worker = 0; worker < plan.workers(); ++worker) {
    for (const Task& task : plan.tasks_of(worker)) {
      const bool share = task.kind == TaskKind::kExperts;
      if ((task.kind != TaskKind::kGemm && !share) || task.op != op || task.instance != 0) continue;
      // The rows then stand for those of all the chosen experts.
      const int top = share ? rows * task.first / task.count : task.first * kTileRows;
      const int height =
          share ? rows * (task.first + 1) / task.count - top : task.count * kTileRows;
      const int left = first_col(cols, task.k_split, splits);
      matrix.patches.push_back(
          {.die = plan.topology.die_of(worker),
           .worker = worker,
           .first_row = top,
           .rows = std::min(height, rows - top),
           .first_col = left,
           .cols = std::min(cols, first_col(cols, task.k_split + 1, splits)) - left,
           .row_tile = task.row_tile == kAllRows ? -1 : task.row_tile});
    }
  }
  return matrix;
}

/// A card's reads, its workers' sync points and the collectives, with none overlapping another.
RanksReport model_ranks(const Plan& plan, const Program& share, const Traffic& traffic,
                        const std::string& target) {
  using collective::Method;
  constexpr double kSyncPointSeconds = 1.9e-6;  // on an H100
  const collective::Node node = collective::named_node(target);
  const collective::CostModel costs(node.links, share.ranks);
  int sync_points = 0;
  for (const Stage& stage : std::span(share.stages.data() + 1, share.head())) {
    const bool merges =
        stage.kind == TaskKind::kAttend && plan.shape.splits_of(share.attentions[stage.op]) > 1;
    sync_points += merges ? 2 : 1;
  }
  const double alone =
      static_cast<double>(traffic.bottleneck_bytes) / node.memory_bytes_per_second +
      sync_points * kSyncPointSeconds;

  const int all_reduces = share.all_reduces();
  const int64_t bytes = int64_t{sizeof(wave::Bf16)} * plan.shape.rows * share.hidden;
  const int64_t logit_bytes =
      int64_t{sizeof(float)} * plan.shape.outputs * share.ops[share.head()->op].outputs;
  const Method own = costs.one_shot_or(Method::kTwoShotPackets, bytes);
  const auto step_ms = [&](Method method) {
    return 1e3 * (alone + all_reduces * costs.seconds(method, bytes) +
                  costs.gather_seconds(method == Method::kRing, logit_bytes));
  };
  return {.algorithm = own == Method::kOneShot ? "one-shot" : "two-shot",
          .all_reduces = all_reduces,
          .message_bytes = bytes,
          .mesh_us = 1e6 * costs.seconds(own, bytes),
          .ring_us = 1e6 * costs.seconds(Method::kRing, bytes),
          .mesh_step_ms = step_ms(own),
          .ring_step_ms = step_ms(Method::kRing)};
}

int64_t weight_bytes(const Program& program) {
  int64_t bytes = program.tied() ? 0 : Bf16Format::bytes(program.vocab, program.hidden);
  for (const Stage& stage : program.stages) {
    if (stage.kind == TaskKind::kEmbed && &stage != &program.stages.front())
      bytes += Bf16Format::bytes(program.vocab, program.ops[stage.op].outputs);
    if (stage.kind != TaskKind::kGemm) continue;
    const TiledOp& op = program.ops[stage.op];
    bytes +=
        std::max(1, op.routing.all_experts()) * matrix_bytes(op.quantised, op.outputs, op.inputs);
  }
  return bytes;
}

/// Gives each sequence its pages and its prompt, and returns the rows of the step after that.
std::vector<Row> read_prompts(Backend& backend, int vocab, int batch, int cached_tokens) {
  std::vector<int32_t> pages(SplitRule::pages(cached_tokens));
  std::vector<Row> next;
  for (int slot = 0; slot < batch; ++slot) {
    std::iota(pages.begin(), pages.end(), slot * static_cast<int>(pages.size()));
    for (int group = 0; group < std::ssize(backend.info().kv_groups); ++group) {
      // A small pool's pages are used over again, which changes no time.
      std::vector<int32_t> held = pages;
      for (int32_t& page : held)
        page %= static_cast<int32_t>(backend.info().kv_groups[group].pages);
      backend.map_pages(group, slot, 0, held);
    }
    std::vector<Row> rows;
    for (int position = 0; position < cached_tokens; ++position) {
      rows.push_back({.token = (slot + position) % vocab,
                      .slot = slot,
                      .position = position,
                      .from_state = slot,
                      .to_state = slot});
      if (std::ssize(rows) < backend.info().max_rows && position + 1 < cached_tokens) continue;
      backend.submit(rows, {});
      backend.collect();
      rows.clear();
    }
    next.push_back({.token = slot % vocab,
                    .slot = slot,
                    .position = cached_tokens,
                    .from_state = slot,
                    .to_state = slot});
  }
  return next;
}

}  // namespace

PlanReport report_plan(const std::string& model, const EngineOptions& options,
                       const std::string& target, int batch, int cached_tokens) {
  const Model opened = outline_model(model, options);
  check_step(opened, batch, cached_tokens);
  Graph graph = gpu::with_kernel_heads(opened);
  if (options.tensor_parallel != 1) graph = shard(graph, 0, options.tensor_parallel);
  const Program program = fuse(gpu::with_halved_heads(graph));
  const Topology topology = named_topology(target);
  const Plan plan =
      make_plan(program, gpu::decode_shape(program, topology, batch, cached_tokens), topology,
                parse_policy(options.placement, options.window, options.sync));
  PlanReport report{std::string(name_of(plan.placement)),
                    plan.topology.die_workers,
                    model_traffic(plan, program, cached_tokens),
                    {}};
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    if (program.ops[op].kind == TaskKind::kGemm)
      report.matrices.push_back(readers_of(op, plan, program));
    if (program.ops[op].routing.present())
      report.distinct_experts = expected_experts(program.ops[op].routing, batch);
  }
  report.weight_bytes = weight_bytes(program);
  report.card_bytes = find_card(target).memory_bytes;
  if (program.sharded()) report.ranks = model_ranks(plan, program, report.traffic, target);
  return report;
}

Trace trace_step(const std::string& model, const EngineOptions& options, int batch,
                 int cached_tokens) {
  check_options(options);
  if (options.tensor_parallel != 1) {
    throw std::invalid_argument("a trace is of one GPU; leave tensor_parallel out");
  }
  if (options.cpu_moe) throw std::invalid_argument("a trace is of one kernel; leave cpu_moe out");
  const Model opened = load_model(model, model_options(options));
  check_step(opened, batch, cached_tokens);
  if (const std::string problem = gpu::unsupported(opened); !problem.empty())
    throw std::invalid_argument(problem);
  const Device device = choose_device(parse_device(options.device), &opened).device;
  if (device.kind == DeviceKind::kCpu) {
    throw std::invalid_argument(
        "a trace is of the GPU kernel, and no GPU is in use; with none at hand, try the device "
        "emu:mi300x and a small model");
  }
  BackendOptions settings;
  settings.max_seq_length = cached_tokens + 1;
  settings.wanted_pages = settings.needed_pages = int64_t{batch} * SplitRule::pages(cached_tokens);
  settings.slots = settings.window_sequences = batch;
  settings.memory_utilization = options.gpu_memory_utilization;
  settings.policy = parse_policy(options.placement, options.window, options.sync);
  settings.weights = parse_weight_format(options.weights);
  const std::unique_ptr<Backend> backend = make_backend(device, opened, settings);
  auto& on_gpu = dynamic_cast<gpu::GpuBackend&>(*backend);
  gpu::Megakernel& kernel = on_gpu.megakernel();

  const std::vector<Row> rows = read_prompts(*backend, opened.vocab, batch, cached_tokens);
  std::vector<Output> outputs(batch);
  for (int row = 0; row < batch; ++row) outputs[row].row = row;
  kernel.set_tracing(true);
  // The first steps on a real card load the kernel and raise the clocks.
  for (int left = device.kind == DeviceKind::kEmulator ? 1 : 20; left > 0; --left) {
    backend->submit(rows, outputs);
    backend->collect();
  }

  const std::vector<gpu::TracedTask> tasks = kernel.read_trace();
  int64_t start = INT64_MAX;
  for (const gpu::TracedTask& traced : tasks) start = std::min(start, traced.times.reached_ns);
  Trace trace{backend->info().device, backend->info().device_name, {}};
  for (const auto& [worker, task, times] : tasks) {
    trace.events.push_back({kernel.topology().die_of(worker), worker,
                            name_of(task, on_gpu.program()), describe(task, on_gpu.program()),
                            times.reached_ns - start, times.started_ns - start,
                            times.finished_ns - start});
  }
  return trace;
}

}  // namespace longwave
