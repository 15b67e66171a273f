// The plan of one image, before the batch has given it a type and a slot.
#pragma once

#include "plan/draft.h"
#include "plan/types.h"

namespace j2k {

struct ImagePlan {
  u32 height = 0, width = 0, channels = 0;
  IntegerType type;
  std::vector<Piece> pieces;
  std::vector<LateBlocks> late;
  std::optional<Error> error, warning;
  bool parsed = false;
};

// The planning of one image, from round to round.
class ImageTask {
 public:
  ImageTask(
      const Request& request, const Options& options, ForeignCells& foreign,
      PassingCells& passing, ImagePlan& out)
      : request_(request),
        options_(options),
        foreign_(foreign),
        passing_(passing),
        out_(out) {}

  // The plan is done, but for its `late` blocks, once an attempt lacks nothing.
  void attempt(Image& image, Attempt& attempt);
  // Whether it needs another attempt, when the foreign cells are decoded.
  bool awaits_foreign() const { return awaits_foreign_; }

  // Any thread may list one entry of `late`. When all are listed, finish.
  const Piece& list_late(size_t index);
  void finish_late();

 private:
  void draft(Image& image, Attempt& attempt, bool headers_only);

  const Request& request_;
  const Options& options_;
  ForeignCells& foreign_;
  PassingCells& passing_;
  std::vector<std::shared_ptr<Codestream>> held_cells_;
  ImagePlan& out_;
  Limits limits_{options_.max_samples};
  u32 drafts_ = 0;
  bool parsed_ = false, awaits_foreign_ = false;
  std::vector<UnreadChunks> unread_; // all that a finished draft still needs
};

// Whether the shape is within max_samples, and what MLX can index.
bool within_limit(u64 height, u64 width, u64 channels, const Options& options);

} // namespace j2k
