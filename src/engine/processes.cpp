#include "engine/processes.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "distributed/ranks/communicators.hpp"
#include "distributed/ranks/orders.hpp"
#include "distributed/ranks/parallel.hpp"
#include "engine/load.hpp"
#include "engine/ranks.hpp"
#include "graph/shard.hpp"
#include "longwave/engine.hpp"
#include "models/model.hpp"

namespace longwave {
namespace {

using collective::Mpi;
using parallel::Order;

// A host may be making a plan, or its library connecting, while the others wait.
constexpr std::chrono::seconds kDeadline{60};

/// MPI starts once in a process, and ends with it.
struct Session {
  Mpi mpi;
  parallel::Channel channel{mpi};

  ~Session() {
    if (mpi.rank() > 0) return;
    try {
      channel.write(Order::kQuit);
      channel.flush(kDeadline);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): mpirun will end the rest.
    }
  }
};

std::shared_ptr<parallel::Channel> open_channel(int ranks) {
  const collective::Launched place = collective::launched();
  if (!place.by_open_mpi) {
    throw std::runtime_error("several processes were started, but not by Open MPI's mpirun");
  }
  if (place.ranks != ranks) {
    throw std::invalid_argument("tensor_parallel is " + std::to_string(ranks) +
                                ", but mpirun started " + std::to_string(place.ranks) +
                                " processes; they must agree");
  }
  static const auto session = std::make_shared<Session>();
  return {session, &session->channel};
}

/// What rank 0 has settled, so that the others need only their copy of the model.
struct Load {
  Device device;
  BackendOptions options;

  template <class Transfer>
  void transfer(const Transfer& values) {
    // Bound by position, so that an option cannot be added without being listed.
    auto& [index, workers, max_rows, slots, max_seq_length, wanted_pages, needed_pages,
           window_sequences, states_per_slot, spare_states, utilization, deadline_ns, plans_ahead,
           batch_invariant, decodes_apart, policy, kv, weights, peers, host_experts, draft,
           on_progress] = options;
    values(device.kind, device.index, device.target, device.listed, workers, max_rows, slots,
           max_seq_length, wanted_pages, needed_pages, window_sequences, states_per_slot,
           spare_states, utilization, deadline_ns, plans_ahead, batch_invariant, decodes_apart,
           policy, kv.layers, kv.first_pages, kv.recent_pages, weights);
  }
};

/// Every rank has heard of it, and can go on taking orders.
class LoadFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Every rank runs `stage`, for as long as it takes. If any fails, all throw.
void on_every_rank(Mpi& mpi, const std::function<void()>& stage) {
  std::array<char, 1024> own{};
  std::exception_ptr error;
  try {
    stage();
  } catch (const std::exception& thrown) {
    error = std::current_exception();
    const std::string text = "on rank " + std::to_string(mpi.rank()) + ": " + thrown.what();
    text.copy(own.data(), own.size() - 1);
  }
  const auto reports = mpi.gather_each(own, Mpi::kForever);
  if (error && mpi.rank() == 0) std::rethrow_exception(error);
  for (const auto& report : reports) {
    if (report[0] != 0) throw LoadFailed(report.data());
  }
}

struct Seat {
  int index = 0;       ///< Of this rank's GPU.
  int neighbours = 0;  ///< The ranks on its machine, itself among them.
  int sharers = 0;     ///< Those on its GPU.
  bool any_shared = false;
};

/// Unless the device lists them, each machine's ranks take its GPUs in order.
Seat find_seat(Mpi& mpi, const Device& device) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const auto hosts = mpi.gather_each(name, Mpi::kForever);
  std::vector<std::pair<std::string, int>> gpus;
  for (int rank = 0; rank < mpi.ranks(); ++rank) {
    const auto earlier = std::count(hosts.begin(), hosts.begin() + rank, hosts[rank]);
    gpus.emplace_back(hosts[rank].data(),
                      device.listed.empty() ? device.index + earlier : device.listed[rank]);
  }
  const auto sharers = [&](const auto& gpu) {
    return static_cast<int>(std::ranges::count(gpus, gpu));
  };
  return {
      .index = gpus[mpi.rank()].second,
      .neighbours = static_cast<int>(std::ranges::count(hosts, name)),
      .sharers = sharers(gpus[mpi.rank()]),
      .any_shared = std::ranges::any_of(gpus, [&](const auto& gpu) { return sharers(gpu) > 1; })};
}

/// The vendor's library if every rank can use it, and else MPI, with a note of why.
std::unique_ptr<collective::Communicator> choose_communicator(Mpi& mpi, DeviceKind kind,
                                                              const Seat& seat, gpu::Driver* driver,
                                                              Mpi::Patience deadline,
                                                              std::vector<std::string>& notes) {
  const auto by_mpi = [&](const std::string& reason) {
    if (!reason.empty()) notes.push_back("sums go slowly, through the hosts' MPI: " + reason);
    return parallel::make_mpi_communicator(mpi, driver, deadline);
  };
  if (kind != DeviceKind::kCuda && kind != DeviceKind::kHip) return by_mpi("");
  if (seat.any_shared) return by_mpi("some ranks share a GPU");
  std::optional<parallel::Nccl> nccl;
  parallel::Nccl::Id id;
  try {
    on_every_rank(mpi, [&] {
      nccl.emplace(kind == DeviceKind::kHip);
      if (mpi.rank() == 0) id = nccl->make_id();
    });
  } catch (const std::runtime_error& error) {
    return by_mpi(error.what());
  }
  mpi.broadcast(std::as_writable_bytes(std::span(id.bytes)), deadline);
  std::unique_ptr<collective::Communicator> communicator;
  on_every_rank(mpi, [&] {
    communicator = nccl->make_communicator(*driver, id, mpi.rank(), mpi.ranks(), deadline);
  });
  return communicator;
}

void agree_on_limits(Mpi& mpi, BackendInfo& info) {
  std::vector<BackendInfo> others(mpi.ranks(), info);
  const auto gather = [&](auto field_of) {
    const auto values = mpi.gather_each(field_of(info), Mpi::kForever);
    for (int rank = 0; rank < mpi.ranks(); ++rank) field_of(others[rank]) = values[rank];
  };
  for (size_t group = 0; group < info.kv_groups.size(); ++group) {
    gather([&](BackendInfo& each) -> int64_t& { return each.kv_groups[group].pages; });
  }
  gather([](BackendInfo& each) -> int& { return each.slots; });
  gather([](BackendInfo& each) -> int& { return each.states; });
  on_every_rank(mpi, [&] {
    for (const BackendInfo& other : others) parallel::join_limits(info, other);
  });
}

void check_same_model(Mpi& mpi, const Graph& graph) {
  int64_t values = 0;
  for (const Tensor& tensor : graph.tensors()) values += tensor.elements();
  const std::array<int64_t, 5> own{std::ssize(graph.nodes), std::ssize(graph.kv_windows),
                                   graph.hidden, graph.vocab, values};
  const auto shapes = mpi.gather_each(own, Mpi::kForever);
  if (std::ranges::count(shapes, own) == mpi.ranks()) return;
  throw LoadFailed("the ranks were given models of different shapes; give all the same one");
}

parallel::Shard load_on_every_rank(Mpi& mpi, Graph graph, Load load) {
  // As rank 0 has done already.
  on_every_rank(mpi, [&] {
    graph = with_heads_for(graph, load.device.kind != DeviceKind::kCpu, load.options.kv);
  });
  check_same_model(mpi, graph);
  const Seat seat = find_seat(mpi, load.device);
  BackendOptions& options = load.options;
  if (load.device.kind == DeviceKind::kCpu) {
    options.workers = threads_of_rank(options.workers, seat.neighbours);
  }
  options.memory_utilization /= seat.sharers;

  const Graph own = shard(graph, mpi.rank(), mpi.ranks());
  const Program program = fuse(own);
  parallel::Shard share;
  share.whole = graph;
  share.deadline = options.deadline_ns > 0 ? Mpi::Patience(options.deadline_ns) : kDeadline;
  on_every_rank(mpi, [&] {
    share.group = std::make_unique<parallel::Group>(open_ranks(load.device, {seat.index}),
                                                    parallel::GroupOptions{.shard = &program});
  });
  std::vector<std::string> notes;
  share.group->peers(0).use_communicator(choose_communicator(
      mpi, load.device.kind, seat, share.group->driver(0).get(), share.deadline, notes));
  on_every_rank(mpi, [&] { share.backend = parallel::load_shard(*share.group, 0, own, options); });
  share.info = share.backend->info();
  share.info.device_name += ", " + std::to_string(mpi.ranks()) + " ranks under mpirun";
  share.info.notes.insert(share.info.notes.end(), notes.begin(), notes.end());
  agree_on_limits(mpi, share.info);
  return share;
}

}  // namespace

std::unique_ptr<Backend> lead_processes(const Device& device, const Graph& graph, int ranks,
                                        const BackendOptions& options) {
  if (collective::launched().rank > 0) {
    throw std::invalid_argument("under mpirun only rank 0 makes an Engine; see Engine::follow()");
  }
  std::shared_ptr<parallel::Channel> channel = open_channel(ranks);
  // The session holds one reference, this call another, and an engine's back end a third.
  if (channel.use_count() > 2) {
    throw std::invalid_argument("under mpirun the ranks hold one model at a time");
  }
  Load load{device, options};
  load.transfer([&](const auto&... values) { channel->write(Order::kLoad, values...); });
  channel->flush(Mpi::kForever);
  parallel::Shard share = load_on_every_rank(channel->mpi(), graph, load);
  return parallel::lead(std::move(channel), std::move(share));
}

bool Engine::follows(const EngineOptions& options) {
  return options.tensor_parallel > 1 && collective::launched().rank > 0;
}

void Engine::follow(const std::string& model, const EngineOptions& options) {
  if (!follows(options)) throw std::invalid_argument("this process has no other rank to follow");
  ModelOptions settings = model_options(options);
  Model opened = load_model(model, settings);
  const std::shared_ptr<parallel::Channel> channel = open_channel(options.tensor_parallel);
  Order order{};
  for (channel->read(order); order == Order::kLoad; channel->read(order)) {
    Load load;
    load.transfer([&](auto&... values) { channel->read(values...); });
    try {
      // Windows and RoPE may depend on the context, which is rank 0's to choose.
      const int context = load.options.max_seq_length;
      if (context !=
          (settings.max_seq_length > 0 ? settings.max_seq_length : opened.max_positions)) {
        settings.max_seq_length = context;
        opened = load_model(model, settings);
      }
      parallel::Shard share = load_on_every_rank(channel->mpi(), opened, load);
      if (parallel::obey(*channel, share) == Order::kQuit) return;
    } catch (const LoadFailed&) {  // NOLINT(bugprone-empty-catch): rank 0 reports it.
    } catch (...) {
      channel->mpi().abandon();
      throw;
    }
  }
}

}  // namespace longwave
