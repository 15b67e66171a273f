// One codestream or JP2 file, and what has been parsed of it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "codestream/tile.h"

namespace j2k {

struct Headers {
  Boxes boxes;
  MainHeader main;
};

// Any number of threads may use one. Its lock is never held during a read.
class Codestream : public std::enable_shared_from_this<Codestream> {
 public:
  // If it `remembers`, it keeps an excerpt, and so reads no header twice.
  explicit Codestream(Source source, bool remembers = false);
  // Fails unless the index was made for this part of its blob.
  Codestream(Source source, Index index);

  // No other in this process has the same, even once this one is gone.
  const u64 serial = ++count_;

  // Null while bytes are lacking. The headers never change.
  const Headers* open(Attempt& attempt, Outlook outlook);

  // An open codestream, locked.
  class Access {
   public:
    Access(Codestream& codestream, Attempt& attempt);

    const Headers& headers() const { return *owner_.headers_; }
    u64 serial() const { return owner_.serial; }
    const Source& source() const { return owner_.source_; }
    Reader& reader() { return reader_; }

    // Each of these three gives false, or nothing, while bytes are lacking.
    bool locate(std::optional<u32> tile);
    std::optional<TileData> tile_data(u32 index);
    // Null if the codestream has no such tile.
    std::optional<Tile*> tile(u32 index, Limits& limits);

    // Tile::parse(). No tile outlives a Lack from this.
    std::optional<Error> parse(u32 index, WantedPackets wanted, Limits& limits);
    Fault shortage() { return parts().fault(); }

    // A tile to parse without the lock. Unless nothing is left to parse, it is
    // the caller's alone until give_back(), and others make it anew.
    std::shared_ptr<Tile> borrow(u32 index);
    std::shared_ptr<Codestream> codestream() {
      return owner_.shared_from_this();
    }

    // Lets other threads in. Only headers(), source() and reader() remain.
    void unlock() { lock_.unlock(); }

   private:
    TileParts& parts();

    Codestream& owner_;
    std::unique_lock<std::mutex> lock_;
    Reader reader_;
  };

  // What it remembers so far. Nothing if that is nothing, or if the codestream
  // is in use and the caller cannot `wait`.
  std::optional<Index> index(bool wait = true);

  void give_back(const std::shared_ptr<Tile>& tile);

  // What the parsed tiles take, and how to be rid of them.
  size_t kept_bytes();
  void forget();

 private:
  Excerpt* excerpt() { return remembers_ ? &excerpt_ : nullptr; }

  static inline std::atomic<u64> count_{0};
  Source source_; // it changes only until there are headers
  const Extent place_;
  const bool remembers_;
  std::mutex mutex_;
  Excerpt excerpt_;
  // They are apart because a smaller Codestream is quicker to allocate.
  std::unique_ptr<const Headers> headers_;
  std::atomic<bool> is_open_{false};
  std::optional<TileParts> parts_;
  std::map<u32, std::shared_ptr<Tile>> tiles_;
  // What has been learnt from guesses that were wrong.
  bool shortcuts_ = true;
  u64 bytes_a_block_ = WantedPackets{}.bytes_a_block;
};

} // namespace j2k
