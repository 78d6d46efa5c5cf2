// Each kind of draft, as changes to `body`: a family's graph of the draft's layers and its head.
#pragma once

#include "graph/draft.hpp"
#include "models/drafts/layout.hpp"
#include "models/drafts/tensors.hpp"

namespace longwave {

/// EAGLE-3 (arXiv 2503.01840). `layout` must have its taps.
TrainedDraft eagle3_draft(Graph body, const DraftLayout& layout, const DraftTensors& tensors);

/// DFlash (arXiv 2602.06036), and DeepSpec's DSpark, which adds a bias from the token before.
TrainedDraft block_draft(Graph body, const DraftLayout& layout, const DraftTensors& tensors);

/// Multi-token prediction, with the layer that `target` was trained with.
TrainedDraft mtp_draft(Graph body, const Graph& target, const DraftTensors& tensors);

}  // namespace longwave
