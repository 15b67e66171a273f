#include "plan/image_task.h"

namespace j2k {

void ImageTask::attempt(Image& image, Attempt& attempt) {
  awaits_foreign_ = false;
  try {
    if (request_.known_error) throw *request_.known_error;
    if (unread_.empty()) {
      // Following packet headers can take many rounds. After a few, blocks are
      // not listed until those are done, or each round would list them again.
      if (++drafts_ > 3) draft(image, attempt, true);
      if (attempt.is_lacking()) return;
      draft(image, attempt, false);
    }
    bool incomplete = attempt.is_lacking() || awaits_foreign_;
    for (UnreadChunks& chunks : unread_) {
      if (chunks.resolve(out_.pieces[chunks.piece], attempt))
        chunks.offsets = {};
    }
    if (incomplete) unread_.clear();
  } catch (Error& error) {
    // If bytes are lacking, the next attempt may find an earlier error in them.
    unread_.clear(), awaits_foreign_ = false;
    out_ = {};
    out_.error = std::move(error);
  }
  out_.parsed = parsed_;
}

void ImageTask::list_late(size_t index) {
  LateBlocks& late = out_.late[index];
  late.list(out_.pieces[late.piece], limits_, options_.keep_parses);
}

void ImageTask::finish_late() {
  std::optional<Error> error;
  for (LateBlocks& late : out_.late) {
    parsed_ |= late.parsed;
    if (!error)
      error = options_.strict && late.damage ? late.damage : late.error;
    if (!out_.warning) out_.warning = late.damage;
  }
  if (error) out_ = {}, out_.error = std::move(error);
  out_.parsed = parsed_;
}

void ImageTask::draft(Image& image, Attempt& attempt, bool headers_only) {
  Outlook outlook{request_.reduce.value_or(0), request_.region.has_value()};
  const StoredLevel* level = choose_level(image, request_, options_);
  std::vector<OpenSheet> sheets;
  if (!options_.components) {
    sheets = open_sheets(
        image, level, attempt, request_.color, request_.is_signed, outlook);
  } else if (auto* headers = image.codestream->open(attempt, outlook)) {
    static const Hints kNoHints;
    sheets.push_back(
        {nullptr, *headers, kNoHints, {*headers, kNoHints, Color::Raw}});
  }
  if (sheets.empty()) return;
  out_ = {};
  limits_.restart();
  Draft draft{options_,    request_, attempt, foreign_,    passing_,
              held_cells_, limits_,  parsed_, headers_only};
  plan_image(image, level, sheets, draft, out_);
  awaits_foreign_ = draft.awaits_foreign;
  out_.pieces = std::move(draft.pieces);
  out_.warning = std::move(draft.warning);
  out_.late = std::move(draft.late);
  unread_ = std::move(draft.unread);
}

} // namespace j2k
