#include "distributed/ranks/group.hpp"

#include <algorithm>
#include <utility>

#include "devices/backend.hpp"
#include "devices/cpu/cpu.hpp"
#include "devices/gpu/all_reduce.hpp"
#include "distributed/collective/host_side.hpp"
#include "longwave/wave/all_reduce.hpp"

namespace longwave::parallel {

Group::Group(Drivers drivers, const GroupOptions& options)
    : drivers_(std::move(drivers)), errors_(drivers_.size()), team_(ranks()) {
  const collective::CostModel costs(options.links, ranks());
  const bool on_cpu = drivers_[0] == nullptr;
  wave::Mesh mesh{};
  mesh.deadline_ns = options.deadline_ns > 0 ? options.deadline_ns
                     : on_cpu                ? kCpuDeadlineNs
                                             : drivers_[0]->properties().deadline_ns();
  mesh.ranks = ranks();
  mesh.words = options.words;
  mesh.packets = mesh.round_packets();
  mesh.slice_chunks = options.slice_chunks;
  if (options.shard != nullptr) {
    collective::Peers::size_for_steps(mesh, *options.shard,
                                      on_cpu ? cpu::kMaxRows : kernels::kMaxRows);
  }

  int workgroups = on_cpu ? 1 : wave::kMaxMeshGroups;
  for (int rank = 0; rank < ranks(); ++rank) {
    mesh.inboxes[rank] = make_inbox(rank, mesh.inbox_bytes());
    if (!on_cpu) workgroups = std::min(workgroups, drivers_[rank]->properties().resident_workers);
  }
  for (mesh.rank = 0; mesh.rank < ranks(); ++mesh.rank) {
    mesh.late_rank = static_cast<uint32_t*>(
        on_cpu ? host_memory_.emplace_back(sizeof(uint32_t)).data()
               : device_memory_.emplace_back(driver(mesh.rank)->allocate_host(sizeof(uint32_t)))
                     .get());
    *mesh.late_rank = 0;
    peers_.emplace_back(mesh, costs, workgroups, rendezvous_);
  }
  finish();
}

Group::~Group() {
  // An inbox must outlive what other ranks have queued.
  try {
    finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
  }
}

wave::InboxHeader* Group::make_inbox(int rank, size_t bytes) {
  gpu::Driver* driver = drivers_[rank].get();
  void* inbox = driver == nullptr
                    ? host_memory_.emplace_back(bytes).data()
                    : device_memory_.emplace_back(driver->allocate_shared(bytes)).get();
  if (driver != nullptr) driver->clear(inbox, bytes);
  return static_cast<wave::InboxHeader*>(inbox);
}

void Group::run(const std::function<void(int rank)>& job) {
  if (!broken()) {
    team_.run([this, &job](int rank) {
      try {
        job(rank);
      } catch (const collective::PeerFailed&) {  // NOLINT(bugprone-empty-catch): it has the cause.
      } catch (...) {
        errors_[rank] = std::current_exception();
        rendezvous_.broken.store(true, std::memory_order_relaxed);
      }
    });
  }
  for (const std::exception_ptr& error : errors_) {
    if (error) std::rethrow_exception(error);
  }
}

void Group::all_reduce(int rank, void* values, int64_t count, ValueType type,
                       AllReduceAlgorithm algorithm) {
  collective::Peers& own = peers_[rank];
  if (drivers_[rank]) return gpu::all_reduce(*drivers_[rank], own, values, count, type, algorithm);
  own.all_reduce(values, count, type, algorithm, [&](const wave::Reduction& reduction) {
    wave::all_reduce<collective::HostSide>(own.mesh(), reduction, 0);
  });
}

void Group::finish() {
  for (const auto& driver : drivers_) {
    if (driver) driver->wait(driver->record_event());
  }
  throw_if_late();
}

void Group::throw_if_late() const {
  for (const collective::Peers& peers : peers_) peers.throw_if_late();
}

}  // namespace longwave::parallel
