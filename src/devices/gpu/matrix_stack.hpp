// The matrices of one operator's instances, on the device. They are quantised, or each is packed or
// in bf16.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "abi/pack_launch.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/gpu/uploader.hpp"
#include "formats/packed.hpp"

namespace longwave::gpu {

class MatrixStack {
 public:
  MatrixStack() = default;
  /// Each instance has `rows` and `cols`, in whole blocks. It takes no device memory yet.
  MatrixStack(int rows, int cols, int instances, WeightFormat format);
  MatrixStack(int rows, int cols, int instances, QuantisedBlock layout);

  /// `fill` numbers the rows through all the instances. One that does not pack well stays in bf16.
  void upload(Driver& driver, Uploader& uploader, const Uploader::FillRow& fill);
  /// For a quantised one. `fill` writes a strip's blocks, and numbers the strips likewise.
  using FillStrip = std::function<void(int64_t strip, std::span<std::byte> blocks)>;
  void upload_quantised(Driver& driver, Uploader& uploader, const FillStrip& fill);

  [[nodiscard]] bool quantised() const { return is_quantised(view_.quantised.format); }
  [[nodiscard]] const kernels::StackedMatrices& view() const { return view_; }

  /// The instances in bf16; null if there are none.
  [[nodiscard]] wave::Bf16* plain() const { return static_cast<wave::Bf16*>(plain_.get()); }
  [[nodiscard]] int64_t plain_rows() const {
    return quantised() ? 0 : int64_t{instances_ - packed_count()} * view_.rows;
  }

  /// Of one of those.
  [[nodiscard]] const wave::Bf16* plain_of(int instance) const {
    return plain() + int64_t{view_.first_row(instance)} * view_.cols;
  }

  /// Of an instance that is not in bf16.
  [[nodiscard]] const std::byte* blocks_of(int instance) const;
  [[nodiscard]] wave::PackedMatrix packed_instance(int instance) const;
  /// Any instance. Unless it is in bf16 this queues its unpacking into `scratch`, and returns that.
  const wave::Bf16* plain_instance(Driver& driver, int instance, wave::Bf16* scratch) const;

  /// Queues the rounding of the first instance, which must be packed, to a screen.
  void make_screen(Driver& driver, wave::BytePlane* screen, kernels::ScreenRow* rows) const;

  [[nodiscard]] int64_t instance_values() const { return int64_t{view_.rows} * view_.cols; }
  [[nodiscard]] int64_t values() const { return instances_ * instance_values(); }
  /// Until upload(), it takes it that every instance packs well.
  [[nodiscard]] int64_t bytes() const;
  /// What crosses to the device for them.
  [[nodiscard]] int64_t uploaded_bytes() const;
  /// What upload() takes beside those, while it runs.
  [[nodiscard]] int64_t loading_bytes() const;
  void add_to(PackingReport& report) const;

 private:
  struct Slice;

  [[nodiscard]] bool packs(int instance) const {
    return view_.format(instance) == WeightFormat::kPacked;
  }
  [[nodiscard]] int packed_count() const;
  [[nodiscard]] int64_t packed_bytes() const;
  [[nodiscard]] int slice_rows() const;
  /// For the first `rows` of an instance.
  [[nodiscard]] kernels::PackLaunch launch_on(kernels::PackLaunch::Job job, int instance,
                                              int rows) const;

  /// Returns false if some instance packed badly, and has lost its mark.
  bool pack_marked(Driver& driver, Uploader& uploader, const Uploader::FillRow& fill);
  bool pack_instance(Driver& driver, Uploader& uploader, const Uploader::FillRow& fill,
                     int instance, const Slice& slice);

  kernels::StackedMatrices view_{};
  int instances_ = 0;
  int32_t spills_ = 0;
  int64_t outliers_ = 0;
  Allocation plain_;
  Allocation blocks_;  // and then any spills
};

}  // namespace longwave::gpu
