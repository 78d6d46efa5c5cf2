#include "plan/placement.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

namespace longwave {
namespace {

using enum TaskKind;

/// Workers that divide some work among themselves.
using Crew = std::vector<int>;

/// Granules [first, end) of a phase, for each of `height` row tiles or for all rows at once.
struct Patch {
  int first = 0;
  int end = 0;
  int row_tile = kAllRows;
  int height = 1;
};

/// A phase ends with its slowest task, so workers beyond these would only crowd its counter.
int workers_needed(int units, int workers) { return ceil_div(units, ceil_div(units, workers)); }

/// With as many of the `spare` shares as there are workers left for. Those then have fewer units.
int shares_for(int units, int spare, int workers) {
  return std::min(workers, workers_needed(units, workers) + spare);
}

/// The fewest granules a task with which the patches need no more than `places` tasks, if any do.
int task_granules(std::span<const Patch> patches, int places) {
  for (int granules = 1;; ++granules) {
    int tasks = 0;
    bool can_grow = false;
    for (const Patch& patch : patches) {
      tasks += ceil_div(patch.end - patch.first, granules) * patch.height;
      can_grow |= patch.end - patch.first > granules;
    }
    if (tasks <= places || !can_grow) return granules;
  }
}

class Placer {
 public:
  Placer(const StepShape& shape, const Topology& topology, const Policy& policy)
      : append_apart_(shape.append_apart),
        topology_(topology),
        policy_(policy),
        all_row_tiles_(shape.row_tiles()),
        row_tiles_(policy.placement == Placement::kTall ? 1 : shape.row_tiles()),
        recent_bytes_(topology.workers()) {
    dies_.resize(topology.dies());
    for (int rank = 0; std::ssize(everyone_) < topology.workers(); ++rank) {
      for (int die = 0; die < topology.dies(); ++die) {
        if (rank >= topology.die_workers[die]) continue;
        everyone_.push_back(topology.first_worker(die) + rank);
        dies_[die].push_back(everyone_.back());
      }
    }
    splits_rows_ = policy.placement == Placement::kMSplit && row_tiles_ > 1;
    owns_weights_ = policy.placement != Placement::kFlat && !splits_rows_ && topology.dies() > 1;
  }

  PlacedPhase place(const Phase& phase, const Phase* next) {
    placed_ = {};
    owns_heads_ = phase.heads != nullptr && dies_can_own(*phase.heads);
    dealt_bytes_.assign(recent_bytes_.size(), 0);
    if (takes_share(phase.kind)) {
      owns_heads_ ? share_by_heads(phase) : share(phase);
    } else {
      cut(phase);
    }
    for (size_t worker = 0; worker < recent_bytes_.size(); ++worker) {
      if (phase.bytes_per_unit > 0) recent_bytes_[worker] /= 2;
      recent_bytes_[worker] += dealt_bytes_[worker];
    }
    const TaskKind reader = next != nullptr ? next->kind : kEmbed;
    placed_.stays_on_die = (owns_heads_ && (reader == kAttend || reader == kMerge)) ||
                           (owns_weights_ && reader == kSum);
    return std::move(placed_);
  }

 private:
  [[nodiscard]] bool dies_can_own(const AttentionSpec& heads) const {
    return owns_weights_ && !append_apart_ && heads.reads_qkv() &&
           heads.norm.scope != QkNorm::Scope::kProjection &&
           heads.kv_heads % topology_.dies() == 0 && heads.group_heads() <= kShareHeads &&
           heads.head_dim % (kWideTiles * kTileRows) == 0;
  }

  /// The `count` workers that streamed least of late. Their buffers are the freest to fill ahead.
  [[nodiscard]] Crew freshest(const Crew& crew, size_t count) const {
    std::vector<std::pair<int64_t, int>> ranked(crew.size());
    for (int i = 0; i < std::ssize(crew); ++i) ranked[i] = {recent_bytes_[crew[i]], i};
    std::ranges::sort(ranked);
    ranked.resize(std::min(count, crew.size()));
    std::ranges::sort(ranked, {}, &std::pair<int64_t, int>::second);
    Crew chosen(ranked.size());
    for (size_t i = 0; i < ranked.size(); ++i) chosen[i] = crew[ranked[i].second];
    return chosen;
  }

  struct Job {
    int first;
    int count;
    int units;
    int k_split = 0;
    int row_tile = kAllRows;
  };

  void deal(const Phase& phase, const Crew& crew, std::span<const Job> jobs) {
    const Crew chosen = freshest(crew, jobs.size());
    for (size_t i = 0; i < jobs.size(); ++i) {
      const int worker = chosen[i % chosen.size()];
      placed_.tasks.push_back({worker,
                               {.kind = phase.kind,
                                .op = static_cast<uint8_t>(phase.stage->op),
                                .instance = task_field(phase.stage->instance, "layers"),
                                .first = task_field(jobs[i].first, "tiles"),
                                .count = task_field(jobs[i].count, "tiles"),
                                .row_tile = static_cast<uint8_t>(jobs[i].row_tile),
                                .k_split = static_cast<uint8_t>(jobs[i].k_split)}});
      dealt_bytes_[worker] += jobs[i].units * phase.bytes_per_unit;
    }
  }

  void share(const Phase& phase) {
    const int shares = phase.kind == kExperts
                           ? topology_.workers()
                           : shares_for(phase.units, phase.spare_shares, topology_.workers());
    std::vector<Job> jobs(shares);
    for (int i = 0; i < shares; ++i) {
      jobs[i] = {i, shares, ceil_div(phase.units - i, shares)};
    }
    const int half = topology_.workers() / 2;
    if (phase.spare_shares == 0 || phase.units > half || topology_.dies() > 1)
      return deal(phase, everyone_, jobs);
    // Spare shares run other code, and neighbours share an instruction cache, so they keep apart.
    const auto middle = everyone_.begin() + half;
    deal(phase, Crew(everyone_.begin(), middle), std::span(jobs).first(phase.units));
    deal(phase, Crew(middle, everyone_.end()), std::span(jobs).subspan(phase.units));
  }

  void share_by_heads(const Phase& phase) {
    const int heads = phase.heads->kv_heads;
    const int own_heads = heads / topology_.dies();
    const int places = std::max(1, std::ranges::min(topology_.die_workers) / own_heads);
    const int shares =
        shares_for(phase.units / heads, ceil_div(phase.spare_shares, heads), places) * heads;
    for (int die = 0; die < topology_.dies(); ++die) {
      std::vector<Job> jobs;
      for (int i = 0; i < shares; ++i) {
        if (i % heads / own_heads == die)
          jobs.push_back({i, shares, ceil_div(phase.units - i, shares)});
      }
      deal(phase, dies_[die], jobs);
    }
  }

  /// The crew does the patches all at once. Row tiles vary fastest, so that neighbours read the
  /// same weights at the same time.
  void cover(const Phase& phase, const Crew& crew, std::span<const Patch> patches) {
    const int granules = task_granules(patches, static_cast<int>(crew.size()) / phase.k_splits);
    std::vector<Job> jobs;
    for (int k_split = 0; k_split < phase.k_splits; ++k_split) {
      for (const Patch& patch : patches) {
        const int64_t size = patch.end - patch.first;
        const int ranges = ceil_div(patch.end - patch.first, granules);
        const auto bound = [&](int range) {
          return std::min(phase.units,
                          (patch.first + static_cast<int>(size * range / ranges)) * phase.granule);
        };
        for (int i = 0; i < ranges * patch.height; ++i) {
          const int first = bound(i / patch.height);
          const int count = bound(i / patch.height + 1) - first;
          jobs.push_back({first, count, count, k_split, patch.row_tile + i % patch.height});
        }
      }
    }
    deal(phase, crew, jobs);
  }

  /// The same, for one window of row tiles after another.
  void cover_by_windows(const Phase& phase, const Crew& crew, std::vector<Patch> patches) {
    // It reads no weights, and waits for each row's loads in turn.
    if (phase.kind == kMix) {
      for (Patch& patch : patches) patch = {patch.first, patch.end, 0, all_row_tiles_};
    }
    if (row_tiles_ == 1 || phase.bytes_per_unit == 0 || phase.routed)
      return cover(phase, crew, patches);
    const int window = policy_.window > 0 ? std::min(policy_.window, row_tiles_) : row_tiles_;
    for (int top = 0; top < row_tiles_; top += window) {
      for (Patch& patch : patches) {
        patch.row_tile = top;
        patch.height = std::min(window, row_tiles_ - top);
      }
      cover(phase, crew, patches);
    }
  }

  /// A die's part of `total` things, in proportion to its workers.
  [[nodiscard]] Patch part_of(int total, int die) const {
    const auto bound = [&](int at) {
      return static_cast<int>(int64_t{total} * topology_.first_worker(at) / topology_.workers());
    };
    return {bound(die), bound(die + 1)};
  }

  /// The queries, keys and values of a die's own KV heads.
  [[nodiscard]] std::vector<Patch> heads_of(const Phase& phase, int die) const {
    std::vector<Patch> patches;
    int start = 0;
    for (const int width :
         {phase.heads->query_width(), phase.heads->kv_width(), phase.heads->kv_width()}) {
      const int own = width / (phase.granule * kTileRows) / topology_.dies();
      patches.push_back({start + die * own, start + (die + 1) * own});
      start += own * topology_.dies();
    }
    return patches;
  }

  /// A die's part of the row tiles laid end to end.
  [[nodiscard]] std::vector<Patch> rows_of(int granules, int die) const {
    const Patch own = part_of(granules * row_tiles_, die);
    std::vector<Patch> patches;
    for (int tile = own.first / granules; tile * granules < own.end; ++tile) {
      patches.push_back({std::max(0, own.first - tile * granules),
                         std::min(granules, own.end - tile * granules), tile});
    }
    return patches;
  }

  void cut(const Phase& phase) {
    const int granules = ceil_div(phase.units, phase.granule);
    if (policy_.placement == Placement::kFlat) {
      return cover_by_windows(phase, everyone_, {{0, granules}});
    }
    for (int die = 0; die < topology_.dies(); ++die) {
      if (splits_rows_ && phase.bytes_per_unit > 0 && !phase.routed) {
        cover(phase, dies_[die], rows_of(granules, die));
      } else if (owns_heads_) {
        cover_by_windows(phase, dies_[die], heads_of(phase, die));
      } else {
        cover_by_windows(phase, dies_[die], {part_of(granules, die)});
      }
    }
  }

  bool append_apart_;
  const Topology& topology_;
  Policy policy_;
  int all_row_tiles_;
  int row_tiles_;              // that a GEMM takes apart
  bool splits_rows_ = false;   // A die has some rows,
  bool owns_weights_ = false;  // or some outputs of each GEMM,
  bool owns_heads_ = false;    // and then perhaps whole KV heads, from projection to merge.
  Crew everyone_;              // as hardware launches them: one on each die in turn
  std::vector<Crew> dies_;
  std::vector<int64_t> recent_bytes_;
  std::vector<int64_t> dealt_bytes_;
  PlacedPhase placed_;
};

}  // namespace

uint16_t task_field(int64_t value, const char* what) {
  if (value >= std::numeric_limits<uint16_t>::max()) {
    throw std::invalid_argument("the model is too large to plan: it needs " +
                                std::to_string(value) + " " + what + ", and a task holds 65,534");
  }
  return static_cast<uint16_t>(value);
}

std::vector<PlacedPhase> place(std::span<const Phase> phases, const StepShape& shape,
                               const Topology& topology, const Policy& policy) {
  Placer placer(shape, topology, policy);
  std::vector<PlacedPhase> placed(phases.size());
  for (size_t i = 0; i < phases.size(); ++i) {
    placed[i] = placer.place(phases[i], i + 1 < phases.size() ? &phases[i + 1] : nullptr);
  }
  return placed;
}

}  // namespace longwave
