#include "devices/gpu/matrix_stack.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "formats/bf16.hpp"
#include "formats/quantised.hpp"

namespace longwave::gpu {
namespace {

using Job = kernels::PackLaunch::Job;

// Packing takes this much bf16 at a time, so a model that fits once it is packed can be loaded.
constexpr int64_t kSliceBytes = 256 << 20;

Uploader::FillRow from_row(int64_t first, const Uploader::FillRow& fill) {
  return [first, &fill](int64_t row, std::span<uint16_t> values) { fill(first + row, values); };
}

}  // namespace

struct MatrixStack::Slice {
  Allocation plain;
  Allocation surveys;
  Allocation first_spills;
};

MatrixStack::MatrixStack(int rows, int cols, int instances, WeightFormat format)
    : view_{.rows = rows,
            .cols = cols,
            .blocks = nullptr,
            .spills = nullptr,
            .packed_instances = {},
            .block_bytes = sizeof(wave::PackedBlock),
            .quantised = {}},
      instances_(instances) {
  if (format != WeightFormat::kPacked) return;
  for (int i = 0; i < std::min(instances, kernels::StackedMatrices::kPackable); ++i) {
    view_.packed_instances[i / 64] |= uint64_t{1} << i % 64;
  }
}

MatrixStack::MatrixStack(int rows, int cols, int instances, QuantisedBlock layout)
    : MatrixStack(rows, cols, instances, layout.format) {
  view_.quantised = layout;
  view_.block_bytes = layout.bytes();
}

int MatrixStack::packed_count() const {
  return std::popcount(view_.packed_instances[0]) + std::popcount(view_.packed_instances[1]);
}

int64_t MatrixStack::packed_bytes() const {
  return packed_count() * PackedFormat::bytes(view_.rows, view_.cols) +
         spills_ * int64_t{sizeof(wave::Spill)};
}

int64_t MatrixStack::bytes() const {
  if (quantised())
    return instances_ * QuantisedFormat::bytes(view_.quantised, view_.rows, view_.cols);
  return packed_bytes() + Bf16Format::bytes(plain_rows(), view_.cols);
}

int64_t MatrixStack::uploaded_bytes() const {
  return quantised() ? bytes() : instances_ * Bf16Format::bytes(view_.rows, view_.cols);
}

int MatrixStack::slice_rows() const {
  const int64_t strips =
      std::max<int64_t>(1, kSliceBytes / Bf16Format::bytes(wave::kBlockRows, view_.cols));
  return static_cast<int>(std::min<int64_t>(view_.rows, strips * wave::kBlockRows));
}

int64_t MatrixStack::loading_bytes() const {
  return packed_count() > 0 ? Bf16Format::bytes(slice_rows(), view_.cols) : 0;
}

void MatrixStack::add_to(PackingReport& report) const {
  if (quantised()) return;
  report.matrices += instances_;
  report.packed_matrices += packed_count();
  report.values += packed_count() * instance_values();
  report.outliers += outliers_;
  report.bytes += packed_bytes();
}

kernels::PackLaunch MatrixStack::launch_on(Job job, int instance, int rows) const {
  const wave::PackedMatrix packed = packed_instance(instance);
  kernels::PackLaunch launch{};
  launch.job = job;
  launch.quantised = view_.quantised;
  launch.strips = rows / wave::kBlockRows;
  launch.strip_blocks = view_.cols / wave::kBlockCols;
  launch.blocks = const_cast<wave::PackedBlock*>(packed.blocks);
  launch.spills = const_cast<wave::Spill*>(packed.spills);
  return launch;
}

void MatrixStack::upload(Driver& driver, Uploader& uploader, const Uploader::FillRow& fill) {
  // The rest are then read again, into room of the right size: moving them would need both.
  while (!pack_marked(driver, uploader, fill)) {
    uploader.expect_more(Bf16Format::bytes(int64_t{packed_count()} * view_.rows, view_.cols));
  }
  if (plain_rows() == 0) return;
  plain_ = driver.allocate(Bf16Format::bytes(plain_rows(), view_.cols));
  if (packed_count() == 0) return uploader.upload(plain(), plain_rows(), view_.cols, fill);
  for (int instance = 0; instance < instances_; ++instance) {
    if (packs(instance)) continue;
    uploader.upload(plain() + int64_t{view_.first_row(instance)} * view_.cols, view_.rows,
                    view_.cols, from_row(int64_t{instance} * view_.rows, fill));
  }
}

void MatrixStack::upload_quantised(Driver& driver, Uploader& uploader, const FillStrip& fill) {
  blocks_ = driver.allocate(bytes());
  view_.blocks = static_cast<const std::byte*>(blocks_.get());
  const int64_t strip_bytes = QuantisedFormat::bytes(view_.quantised, wave::kBlockRows, view_.cols);
  uploader.upload(blocks_.get(), bytes() / strip_bytes,
                  static_cast<int>(strip_bytes / sizeof(uint16_t)),
                  [&](int64_t strip, std::span<uint16_t> words) {
                    fill(strip, std::as_writable_bytes(words));
                  });
}

bool MatrixStack::pack_marked(Driver& driver, Uploader& uploader, const Uploader::FillRow& fill) {
  blocks_.reset();
  view_.blocks = nullptr;
  view_.spills = nullptr;
  outliers_ = spills_ = 0;
  const int marked = packed_count();
  if (marked == 0) return true;
  const int64_t most_spills = marked * PackedFormat::most_spills(view_.rows, view_.cols);
  blocks_ = driver.allocate(packed_bytes() + most_spills * sizeof(wave::Spill));
  view_.blocks = static_cast<const std::byte*>(blocks_.get());
  view_.spills = reinterpret_cast<const wave::Spill*>(view_.blocks + packed_bytes());

  const size_t strips = slice_rows() / wave::kBlockRows;
  const Slice slice{driver.allocate(loading_bytes()),
                    driver.allocate(strips * sizeof(kernels::StripSurvey)),
                    driver.allocate(strips * sizeof(int32_t))};
  for (int instance = 0; instance < instances_; ++instance) {
    if (!packs(instance) || pack_instance(driver, uploader, fill, instance, slice)) continue;
    view_.packed_instances[instance / 64] &= ~(uint64_t{1} << instance % 64);
  }
  driver.wait(driver.record_event());
  return packed_count() == marked;
}

bool MatrixStack::pack_instance(Driver& driver, Uploader& uploader, const Uploader::FillRow& fill,
                                int instance, const Slice& slice) {
  const int64_t end_of_spills = spills_ + PackedFormat::most_spills(view_.rows, view_.cols);
  int32_t spills = spills_;
  for (int first = 0; first < view_.rows; first += slice_rows()) {
    const int rows = std::min(slice_rows(), view_.rows - first);
    uploader.upload(slice.plain.get(), rows, view_.cols,
                    from_row(int64_t{instance} * view_.rows + first, fill));
    kernels::PackLaunch launch = launch_on(Job::kSurvey, instance, rows);
    launch.plain = static_cast<wave::Bf16*>(slice.plain.get());
    launch.surveys = static_cast<kernels::StripSurvey*>(slice.surveys.get());
    driver.pack(launch);
    std::vector<kernels::StripSurvey> surveys(launch.strips);
    driver.download(surveys.data(), launch.surveys, std::span(surveys).size_bytes());

    std::vector<int32_t> first_spills;
    for (const kernels::StripSurvey& strip : surveys) {
      first_spills.push_back(spills);
      spills += strip.spills;
      outliers_ += strip.outliers;
    }
    if (spills > end_of_spills) {
      uploader.expect_more(Bf16Format::bytes(first + rows, view_.cols));
      return false;
    }
    driver.upload(slice.first_spills.get(), first_spills.data(),
                  std::span(first_spills).size_bytes());
    launch.job = Job::kPack;
    launch.blocks += PackedFormat::blocks(first, view_.cols);
    launch.first_spills = static_cast<int32_t*>(slice.first_spills.get());
    driver.pack(launch);
  }
  spills_ = spills;
  return true;
}

const std::byte* MatrixStack::blocks_of(int instance) const {
  return view_.blocks +
         PackedFormat::blocks(view_.first_row(instance), view_.cols) * view_.block_bytes;
}

wave::PackedMatrix MatrixStack::packed_instance(int instance) const {
  return {reinterpret_cast<const wave::PackedBlock*>(blocks_of(instance)), view_.spills};
}

const wave::Bf16* MatrixStack::plain_instance(Driver& driver, int instance,
                                              wave::Bf16* scratch) const {
  if (view_.format(instance) == WeightFormat::kBf16) return plain_of(instance);
  kernels::PackLaunch launch = launch_on(Job::kUnpack, instance, view_.rows);
  launch.plain = scratch;
  driver.pack(launch);
  return scratch;
}

void MatrixStack::make_screen(Driver& driver, wave::BytePlane* screen,
                              kernels::ScreenRow* rows) const {
  kernels::PackLaunch launch = launch_on(Job::kScreen, 0, view_.rows);
  launch.screen = screen;
  launch.screen_rows = rows;
  driver.pack(launch);
}

}  // namespace longwave::gpu
