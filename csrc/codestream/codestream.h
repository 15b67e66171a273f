// One codestream or JP2 file, and what has been parsed of it.
#pragma once

#include <memory>
#include <mutex>

#include "codestream/tile.h"

namespace j2k {

struct Headers {
  Boxes boxes;
  MainHeader main;
};

class Codestream {
 public:
  explicit Codestream(Source source) : source_(std::move(source)) {}

  // The codestream, locked and open, with its headers read.
  class Access {
   public:
    explicit Access(Codestream& codestream);
    ~Access();

    // They outlive this Access, and never change.
    const Headers& headers() const { return *owner_.headers_; }
    Reader& reader() { return reader_; }

    TileData tile_data(u32 index);
    // Null if the codestream lacks this tile.
    Tile* tile(u32 index, Limits& limits);
    Fault shortage() { return parts().fault(); }

    // Lets other threads in. Only headers() and reader() remain.
    void unlock() { lock_.unlock(); }

   private:
    TileParts& parts();

    Codestream& owner_;
    std::unique_lock<std::mutex> lock_;
    Reader reader_;
  };

  // What the parsed tiles take, and how to be rid of them.
  size_t kept_bytes();
  void forget();

 private:
  void forget_locked();

  Source source_;
  std::mutex mutex_;
  std::optional<Headers> headers_;
  std::optional<TileParts> parts_;
  std::map<u32, Tile> tiles_;
};

} // namespace j2k
