// Cells whose parse lasts only while a batch is planned.
//
// A Loader reads millions of a slide's tiles, each once in an epoch. To keep
// their parses would cost more than to make them. But the images of one batch
// must still share a cell, or its code-blocks could not be lent.
#pragma once

#include <map>

#include "codestream/sheet.h"

namespace j2k {

class PassingCells {
 public:
  // As Sheet::codestream(), but a small cell is not kept by its sheet. It lasts
  // as long as any `holders` that it is added to. Any thread may ask.
  struct Found {
    std::shared_ptr<Codestream> codestream;
    bool is_kept;
  };
  Found find(
      Sheet& sheet, u32 cell, Attempt& attempt,
      std::vector<std::shared_ptr<Codestream>>& holders);

 private:
  // Several, so that threads seldom meet.
  struct alignas(64) Shard {
    SpinLock lock;
    std::map<std::pair<const Sheet*, u32>, std::weak_ptr<Codestream>> cells;
  };
  std::array<Shard, 61> shards_;
};

} // namespace j2k
