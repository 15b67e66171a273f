// The planning of one image, from round to round.
#pragma once

#include "plan/image_plan.h"

namespace j2k {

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
  void list_late(size_t index);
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

} // namespace j2k
