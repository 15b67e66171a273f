// Reading, as a part of planning a batch.
//
// Nothing that parses or plans does any I/O. It looks at the bytes that its
// batch holds, notes the ranges that it lacks, and gives up for this round. The
// ranges of the whole batch are then merged and fetched at once, and whatever
// gave up is tried again. So no byte is read twice in a batch.
#pragma once

#include <unordered_map>

#include "common/thread_pool.h"
#include "read/disk.h"

namespace j2k {

// Consecutive bytes of a Blob, or why they could not be read.
struct ByteRange {
  Extent extent;
  Bytes bytes{};
  std::string failure{};
};

// What a batch has read of one Blob.
struct Held {
  std::optional<Stamp> stamp;
  std::vector<ByteRange> fetched; // in order, and disjoint
  std::string failure;            // if set, why none of it may be used

  // The first range that ends after `offset`.
  std::vector<ByteRange>::const_iterator after(u64 offset) const;
};

// A range to read. It is merged with those that lie within its `gap`.
struct Want {
  Extent extent;
  u64 gap;
};

// One read. Whoever makes it fills in `got`, and the stamp if it succeeds.
struct Fetch {
  const Blob* blob;
  ByteRange got;
  std::optional<Stamp> stamp{};
};

// Makes the reads of the media other than Disk, all at once. A range may end
// early only where its blob does.
using RemoteReads = std::function<void(std::span<Fetch>)>;

struct ReadCounts {
  u64 reads = 0, bytes = 0, rounds = 0;
};

// Thrown where it would be clumsy to ask for bytes first, once they have been
// noted as lacking. It ends an attempt. That is slow, so it has to be rare.
struct Lack {};

struct BatchReads;

// One attempt at one task: what it can see, and what it lacks.
class Attempt {
 public:
  explicit Attempt(const BatchReads& reads) : reads_(&reads) {}

  // Null if nothing of it has been read.
  const Held* held(const Blob& blob) const;

  // On a disk, a file of up to `whole` bytes is read whole instead.
  void lack(const std::shared_ptr<const Blob>&, Want range, u64 whole = 0);
  bool is_lacking() const { return !lacks_.empty(); }

 private:
  friend class Fetcher;
  friend BatchReads;
  struct Lacks {
    std::shared_ptr<const Blob> blob;
    std::vector<Want> ranges{};
    u64 whole = 0;
  };

  const BatchReads* reads_;
  std::vector<Lacks> lacks_;
};

// All that a batch has read so far.
struct BatchReads {
  struct File : Held, Attempt::Lacks {
    DiskFile disk;
    std::atomic<size_t> unfinished{0}; // of this round's fetches
    size_t sorted = 0; // of `fetched`; the rest are this round's
  };

  std::unordered_map<std::string_view, File> files; // by name
  ReadCounts counts;
};

class Fetcher {
 public:
  // It goes on from the reads that an earlier Fetcher has left, if any.
  explicit Fetcher(
      ThreadPool& pool, RemoteReads remote = {}, BatchReads reads = {})
      : reads(std::move(reads)), pool_(pool), remote_(std::move(remote)) {}

  // Calls each task on the pool, in round after round, until it lacks nothing.
  void run(size_t count, const std::function<void(size_t, Attempt&)>& task);

  BatchReads reads;

 private:
  using File = BatchReads::File;

  void fetch(std::span<File* const> files);
  void fetch_from_disk(File& file, Fetch& fetch);
  void keep(File& file, Fetch& fetch);

  ThreadPool& pool_;
  RemoteReads remote_;
};

} // namespace j2k
