#include "distributed/ranks/orders.hpp"

#include <utility>

#include "distributed/ranks/parallel.hpp"

namespace longwave::parallel {
namespace {

using collective::Mpi;

/// A rank that fails halfway through a step can never rejoin the others.
template <class Work>
void in_step(Mpi& mpi, Shard& shard, const Work& work) {
  try {
    shard.group->peers(0).communicator()->within_deadline(std::cref(work));
  } catch (...) {
    mpi.abandon();
    throw;
  }
}

std::vector<float> gather_keys(Mpi& mpi, const Shard& shard, const std::vector<float>& own) {
  std::vector<float> keys(own.size() * mpi.ranks());
  std::ranges::copy(own, &keys[own.size() * mpi.rank()]);
  mpi.gather(std::as_writable_bytes(std::span(keys)), shard.deadline);
  return join_keys(keys, shard.whole, mpi.ranks());
}

void set_own_means(const Mpi& mpi, Shard& shard, std::span<const float> means) {
  shard.backend->set_key_means(shard_of_means(means, shard.whole, mpi.rank(), mpi.ranks()));
}

class Leader final : public Backend {
 public:
  Leader(std::shared_ptr<Channel> channel, Shard shard)
      : channel_(std::move(channel)), shard_(std::move(shard)), own_(*shard_.backend) {}

  ~Leader() override {
    try {
      send(Order::kUnload);
      in_step(channel_->mpi(), shard_, [&] { shard_.group->finish(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): mpirun will end the rest.
    }
  }

  [[nodiscard]] const BackendInfo& info() const override { return shard_.info; }
  [[nodiscard]] ExpertStats expert_stats() const override { return own_.expert_stats(); }

  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) override {
    channel_->write(Order::kMapPages, group, slot, first_index, pages);
    own_.map_pages(group, slot, first_index, pages);
  }

  void resume(int slot, int position) override {
    channel_->write(Order::kResume, slot, position);
    own_.resume(slot, position);
  }

  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    channel_->write(Order::kSetPenalised, slot, penalised);
    own_.set_penalised(slot, penalised);
  }

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    send(Order::kSubmit, rows, outputs);
    in_step(channel_->mpi(), shard_, [&] { own_.submit(rows, outputs); });
  }

  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    send(Order::kDrawMasked, outputs, masks);
    own_.draw_masked(outputs, masks);
  }

  std::span<const int32_t> collect() override {
    send(Order::kCollect);
    std::span<const int32_t> tokens;
    in_step(channel_->mpi(), shard_, [&] { tokens = own_.collect(); });
    return tokens;
  }

  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return own_.logprobs(output);
  }
  void read_logits(std::span<float> logits) override { own_.read_logits(logits); }

  std::vector<float> survey_keys(const std::function<void()>& fill_page) override {
    send(Order::kStartSurvey);
    const std::vector<float> keys = own_.survey_keys(fill_page);
    send(Order::kEndSurvey);
    return gather_keys(channel_->mpi(), shard_, keys);
  }

  void set_key_means(std::span<const float> means) override {
    channel_->write(Order::kSetKeyMeans, means);
    set_own_means(channel_->mpi(), shard_, means);
  }

 private:
  template <class... Values>
  void send(const Values&... values) {
    channel_->write(values...);
    channel_->flush(shard_.deadline);
  }

  std::shared_ptr<Channel> channel_;
  Shard shard_;
  Backend& own_;
};

}  // namespace

void Channel::flush(Mpi::Patience patience) {
  size_t size = bytes_.size();
  mpi_.broadcast(std::as_writable_bytes(std::span(&size, 1)), patience);
  mpi_.broadcast(bytes_, patience);
  bytes_.clear();
}

void Channel::refill() {
  size_t size = 0;
  mpi_.broadcast(std::as_writable_bytes(std::span(&size, 1)), Mpi::kForever);
  bytes_.resize(size);
  mpi_.broadcast(bytes_, Mpi::kForever);
  taken_ = 0;
}

std::unique_ptr<Backend> lead(std::shared_ptr<Channel> channel, Shard shard) {
  return std::make_unique<Leader>(std::move(channel), std::move(shard));
}

Order obey(Channel& channel, Shard& shard) {
  Backend& own = *shard.backend;
  int group = 0;
  int slot = 0;
  int place = 0;
  std::vector<int32_t> pages;
  std::vector<PenalisedToken> penalised;
  std::vector<Row> rows;
  std::vector<Output> outputs;
  std::vector<int32_t> masked;
  std::vector<uint32_t> masks;
  std::vector<float> means;
  for (Order order{};;) {
    channel.read(order);
    switch (order) {
      case Order::kMapPages:
        channel.read(group, slot, place, pages);
        own.map_pages(group, slot, place, pages);
        break;
      case Order::kResume:
        channel.read(slot, place);
        own.resume(slot, place);
        break;
      case Order::kSetPenalised:
        channel.read(slot, penalised);
        own.set_penalised(slot, penalised);
        break;
      case Order::kSubmit:
        channel.read(rows, outputs);
        in_step(channel.mpi(), shard, [&] { own.submit(rows, outputs); });
        break;
      case Order::kDrawMasked:
        channel.read(masked, masks);
        own.draw_masked(masked, masks);
        break;
      case Order::kCollect:
        in_step(channel.mpi(), shard, [&] { own.collect(); });
        break;
      case Order::kStartSurvey:
        gather_keys(channel.mpi(), shard, own.survey_keys([&] { obey(channel, shard); }));
        break;
      case Order::kSetKeyMeans:
        channel.read(means);
        set_own_means(channel.mpi(), shard, means);
        break;
      default:
        in_step(channel.mpi(), shard, [&] { shard.group->finish(); });
        return order;
    }
  }
}

}  // namespace longwave::parallel
