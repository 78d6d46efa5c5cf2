// The CPU back end: the same plans as on a GPU, with a thread for each worker.
#pragma once

#include <memory>

#include "devices/backend.hpp"
#include "devices/cpu/kernels/kernels.hpp"
#include "graph/graph.hpp"

namespace longwave::cpu {

/// Enough rows to hide the reading of the weights; more would only make streams pause for longer.
inline constexpr int kMaxRows = 128;

/// Copies the weights; what `graph` views may go afterwards.
std::unique_ptr<Backend> make_backend(const Graph& graph, const BackendOptions& options,
                                      const Kernels& kernels = available_kernels().front());

/// The graph's experts that are op::Experts::on_host, for up to kMaxRows at a time.
std::unique_ptr<HostExperts> make_experts(const Graph& graph, const BackendOptions& options);

/// How fast this many threads (0 for the default) read memory, in bytes a second.
double measure_read_rate(int threads);

}  // namespace longwave::cpu
