// The little that the GPU back end needs of a vendor's runtime.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "abi/draft_launch.hpp"
#include "abi/launch.hpp"
#include "abi/pack_launch.hpp"
#include "abi/side_launch.hpp"
#include "devices/gpu/prefill_kernels.hpp"

namespace longwave::gpu {

/// Memory that a driver gave out. It must be freed before the driver is.
using Allocation = std::unique_ptr<void, std::function<void(void*)>>;

struct DeviceProperties {
  std::string device;  ///< "cuda:0"
  std::string name;
  int resident_workers = 0;  ///< Workgroups of the step kernel that can run at once.
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;
  /// The resident workers on each die, by the hardware's numbers for them; empty for one die.
  std::vector<int> die_workers{};
  int64_t l2_bytes = 0;             ///< Of one die.
  bool shares_host_memory = false;  ///< Whether the host may use what allocate() gives, in place.
  bool divided = false;             ///< Whether other ranks run on the same card.
  /// Whether packed weights were measured to be faster on its kind.
  bool gains_by_packing = false;
  double peak_bytes_per_ns = 0;  ///< Of its memory; 0 if that is not known.
  /// About what a worker's large GEMMs sustain. It only sizes steps.
  double worker_flops_per_ns = 1500;
  /// The double and the grouped step kernels, and a ring with tiles to lend.
  bool has_hopper_kernels = false;
  /// Whether whole waves must copy its tiles, into a ring that may be short.
  bool copies_by_lanes = false;
  /// Whether a display's driver ends kernels that run long. Windows allows two seconds.
  bool has_watchdog = false;

  /// How long a worker or a rank waits for another, unless the user has said. It allows for a
  /// card that another process shares.
  [[nodiscard]] int64_t deadline_ns() const { return has_watchdog ? 1'000'000'000 : 2'000'000'000; }
};

/// One device and one in-order queue of work on it. Failures throw std::runtime_error.
class Driver {
 public:
  /// A place in the queue. Only the latest kLiveEvents can be waited for.
  using Event = uint64_t;
  static constexpr int kLiveEvents = 8;

  virtual ~Driver() = default;

  [[nodiscard]] virtual DeviceProperties properties() const = 0;

  virtual Allocation allocate(size_t bytes) = 0;
  /// The same, for memory that peers store into while kernels run.
  virtual Allocation allocate_shared(size_t bytes) = 0;
  /// Pinned host memory, which the device reaches at the same address.
  virtual Allocation allocate_host(size_t bytes) = 0;

  /// Readies `matrix`, whose other fields are set, for the tile stream.
  virtual void describe(wave::Matrix& matrix) = 0;

  /// These only queue their work. A source from allocate_host() must stay as it is until a
  /// later mark is reached; any other may change at once.
  virtual void upload(void* target, const void* source, size_t bytes) = 0;
  virtual void clear(void* target, size_t bytes) = 0;
  /// As upload(), but it need not wait for earlier work, none of which may use `target`.
  virtual void upload_ahead(void* target, const void* source, size_t bytes) {
    upload(target, source, bytes);
  }
  /// `variant` is a row of kStepVariants.
  virtual void launch(int variant, int workers, const kernels::Launch& launch) = 0;
  virtual void all_reduce(const kernels::AllReduceLaunch& launch) = 0;
  virtual void process_logits(const kernels::LogitsLaunch& launch) = 0;
  virtual void dequantise(const kernels::DequantiseLaunch& launch) = 0;
  virtual void serve_draft(const kernels::DraftLaunch& launch) = 0;
  virtual void pack(const kernels::PackLaunch& launch) = 0;

  /// Waits for the queue, then copies.
  virtual void download(void* target, const void* source, size_t bytes) = 0;

  virtual std::unique_ptr<PrefillKernels> prefill_kernels() = 0;

  /// Calls `use` with the queue as the vendor's stream, and with the device current.
  virtual void with_stream(const std::function<void(void* stream)>& use) = 0;

  virtual Event record_event() = 0;
  virtual void wait(Event event) = 0;

  /// Readies a matrix and puts it at `target`, on the device.
  void upload_matrix(wave::Matrix* target, const wave::Bf16* data, int64_t rows, int cols,
                     int tile_rows) {
    wave::Matrix matrix{{}, data, static_cast<int32_t>(rows), cols, tile_rows};
    describe(matrix);
    upload(target, &matrix, sizeof(matrix));
  }
};

}  // namespace longwave::gpu
