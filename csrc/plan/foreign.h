// The cells of a batch that another codec decodes, each once.
//
// Like reading, it goes by rounds: an image notes the cells that it lacks, all
// of them are decoded at once, and the image is planned again.
#pragma once

#include <map>
#include <mutex>

#include "codestream/sheet.h"

namespace j2k {

// Whoever decodes it fills in the error, or else the pixels and their size, and
// keeps the pixels alive for as long as the plan.
struct ForeignCell {
  Foreign format;
  std::span<const u8> bytes{};
  std::vector<Bytes> owners{}; // of the bytes
  bool is_decoded = false;
  std::optional<Error> error{};
  const u8* pixels = nullptr;
  u32 height = 0, width = 0;
};

using DecodeForeign = std::function<void(std::span<ForeignCell* const>)>;

class ForeignCells {
 public:
  // Null until its bytes have come and decode() has run. Any thread may ask.
  const ForeignCell* find(
      const Foreign& format, const Source& source, Attempt& attempt);

  // Decodes all that wait.
  void decode(const DecodeForeign& decode);

 private:
  // The codec with its type and channels, and the memory or blob with the first
  // extent.
  using Key = std::tuple<void*, u32, u32, const u8*, std::string, u64, u64>;

  std::mutex mutex_;
  std::map<Key, ForeignCell> cells_;
  std::vector<ForeignCell*> waiting_;
};

} // namespace j2k
