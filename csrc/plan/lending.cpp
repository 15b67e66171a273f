#include "plan/lending.h"

#include "plan/lookup.h"

namespace j2k {
namespace {

// Pieces that share have their coefficients in memory together. So they do it
// only within a range of about this many samples: 256 RGB patches of 256 by
// 256. Options::piece_samples lowers that for a GPU.
constexpr u64 kRangeSamples = 48 << 20;

// A Store that might share its bands. Those with equal keys can.
struct StoreUse {
  u64 origin;
  u32 range, layers, planes, bands;
  bool narrow;
  u32 piece, first_band;

  auto key() const {
    return std::tuple(origin, range, layers, planes, bands, narrow);
  }
  auto operator<=>(const StoreUse&) const = default;
};

// What one band lends or borrows.
struct Loan {
  std::optional<Band::Lender> lender;
  Rect area;                             // if it lends or borrows
  std::vector<Band::Lender> borrowers{}; // if it lends
};

std::vector<StoreUse> uses_of(const Plan& plan, const Options& options) {
  std::vector<StoreUse> uses;
  u64 samples = 0;
  for (u32 p = 0; p < plan.pieces.size(); ++p) {
    const Piece& piece = plan.pieces[p];
    const Request& request = options.request(piece.image);
    u32 range = u32(samples / min(kRangeSamples, options.piece_samples));
    samples += u64(std::ranges::max(piece.elements));
    if (!request.region || piece.deep || piece.blocks.empty()) continue;
    // Only a block decoder finds that an HT block is corrupt, and it would
    // blame the lender. Such blocks are also cheap.
    if (piece.ht_bytes) continue;
    for (const Store& store : piece.stores) {
      auto planes = planes_of(piece, store);
      u32 first = planes[0].first_band;
      u32 end = planes.back().first_band + 3 * planes.back().levels + 1;
      bool narrow = is_narrow(piece, store);
      uses.push_back(
          {store.origin, range, request.layers, store.planes, end - first,
           narrow, p, first});
    }
  }
  return uses;
}

class Lending {
 public:
  explicit Lending(Plan& plan) : pieces_(plan.pieces), loans_(pieces_.size()) {}

  void involve(u32 piece) { loans_[piece].resize(pieces_[piece].bands.size()); }

  // Settles the bands of the uses of one tile. A band joins an earlier one if
  // their bounding rectangle is smaller than both together.
  void settle(std::span<const StoreUse> uses) {
    constexpr size_t kMostTried = 16;
    std::vector<Band::Lender> lenders;
    for (u32 b = 0; b < uses[0].bands; ++b, lenders.clear()) {
      for (const StoreUse& use : uses) {
        Band::Lender self{use.piece, use.first_band + b};
        const Band& band = pieces_[self.piece].bands[self.band];
        if (!band.columns) continue;
        auto recent = std::span(lenders).last(min(lenders.size(), kMostTried));
        auto found = std::ranges::find_if(recent, [&](Band::Lender lender) {
          const Rect& area = loan(lender).area;
          return (area | band.area).area() < area.area() + band.area.area();
        });
        if (found == recent.end()) {
          loan(self).area = band.area;
          lenders.push_back(self);
          continue;
        }
        Loan& lender = loan(*found);
        lender.area = lender.area | band.area;
        lender.borrowers.push_back(self);
        loan(self).lender = *found;
      }
    }
  }

  // The piece's bands, blocks and chunks anew. It changes no piece.
  Piece rewritten(u32 p) const {
    Piece to{};
    to.bands = pieces_[p].bands;
    to.blocks.reserve(pieces_[p].blocks.size());
    to.chunks.reserve(pieces_[p].chunks.size());
    for (u32 b = 0; b < to.bands.size(); ++b) {
      Band& band = to.bands[b];
      const Loan& own = loans_[p][b];
      if (const auto& lender = own.lender) {
        band = {loans_[lender->piece][lender->band].area,
                0,
                0,
                0,
                band.scale,
                lender};
      } else if (band.columns) {
        std::vector<Band::Lender> all = own.borrowers;
        all.push_back({p, b});
        band.area = own.borrowers.empty() ? band.area : own.area;
        add_blocks(to, band, all);
      }
    }
    return to;
  }

  std::span<const Loan> loans(u32 piece) const { return loans_[piece]; }

 private:
  Loan& loan(Band::Lender band) { return loans_[band.piece][band.band]; }

  std::span<const Block> blocks_of(Band::Lender from) const {
    const Piece& piece = pieces_[from.piece];
    return j2k::blocks_of(piece, piece.bands[from.band]);
  }

  // Tiles the band's area with the blocks of `all`, and empty ones between.
  // Since they overlap, each column and row of blocks is in one of them.
  void add_blocks(
      Piece& to, Band& band, std::span<const Band::Lender> all) const {
    std::vector<u32> xs{band.area.x1}, ys{band.area.y1};
    for (Band::Lender from : all) {
      auto blocks = blocks_of(from);
      u32 columns = pieces_[from.piece].bands[from.band].columns;
      for (const Block& block : blocks.first(columns)) xs.push_back(block.x);
      for (size_t i = 0; i < blocks.size(); i += columns)
        ys.push_back(blocks[i].y);
    }
    for (auto* edges : {&xs, &ys}) {
      std::ranges::sort(*edges);
      edges->erase(std::unique(edges->begin(), edges->end()), edges->end());
    }
    band.first_block = u32(to.blocks.size());
    band.columns = u32(xs.size() - 1), band.rows = u32(ys.size() - 1);
    Block empty = blocks_of(all[0])[0];
    empty.first_chunk = empty.bytes = empty.chunks = empty.passes = 0;
    for (u32 y = 0; y < band.rows; ++y) {
      for (u32 x = 0; x < band.columns; ++x) {
        Block& block = to.blocks.emplace_back(empty);
        block.x = xs[x], block.width = u16(xs[x + 1] - xs[x]);
        block.y = ys[y], block.height = u16(ys[y + 1] - ys[y]);
      }
    }
    for (Band::Lender from : all) {
      for (const Block& block : blocks_of(from)) {
        auto x = std::ranges::lower_bound(xs, block.x) - xs.begin();
        auto y = std::ranges::lower_bound(ys, block.y) - ys.begin();
        Block& place = to.blocks[band.first_block + y * band.columns + x];
        if (place.passes || !block.passes) continue;
        place = block;
        to.classic_bytes += block.bytes;
        place.first_chunk = u32(to.chunks.size());
        auto chunks = pieces_[from.piece].chunks_of(block);
        to.chunks.insert(to.chunks.end(), chunks.begin(), chunks.end());
      }
    }
  }

  const std::vector<Piece>& pieces_;
  std::vector<std::vector<Loan>> loans_; // by piece and band
};

// Gives each piece that lends or borrows the first of those linked to it.
void find_clusters(
    Plan& plan, const Lending& lending, std::span<const u32> involved) {
  auto root = [&](u32 p) {
    while (plan.pieces[p].cluster.value_or(p) != p) p = *plan.pieces[p].cluster;
    return p;
  };
  for (u32 p : involved) {
    std::optional<u32> last;
    for (const Loan& loan : lending.loans(p)) {
      if (!loan.lender || loan.lender->piece == last) continue;
      last = loan.lender->piece;
      u32 a = root(p), b = root(*last);
      for (u32 each : {a, b, p, *last}) plan.pieces[each].cluster = min(a, b);
    }
  }
  for (u32 p : involved) {
    if (plan.pieces[p].cluster) plan.pieces[p].cluster = root(p);
  }
}

} // namespace

void lend_bands(Plan& plan, const Options& options, ThreadPool& pool) {
  std::vector<StoreUse> uses = uses_of(plan, options);
  std::ranges::sort(uses);
  std::vector<std::span<const StoreUse>> shared;
  std::vector<u32> involved;
  for (auto first = uses.begin(), end = first; end != uses.end(); first = end) {
    while (end != uses.end() && end->key() == first->key()) ++end;
    if (end - first == 1) continue;
    for (const StoreUse& use : shared.emplace_back(first, end))
      involved.push_back(use.piece);
  }
  if (shared.empty()) return;
  std::ranges::sort(involved);
  involved.erase(std::unique(involved.begin(), involved.end()), involved.end());

  Lending lending(plan);
  pool.run(involved.size(), [&](size_t i) { lending.involve(involved[i]); });
  pool.run(shared.size(), [&](size_t i) { lending.settle(shared[i]); });
  std::vector<Piece> rewritten(involved.size());
  pool.run(involved.size(), [&](size_t i) {
    rewritten[i] = lending.rewritten(involved[i]);
  });
  pool.run(involved.size(), [&](size_t i) {
    Piece &piece = plan.pieces[involved[i]], from = std::move(rewritten[i]);
    piece.classic_bytes = from.classic_bytes;
    piece.bands.swap(from.bands);
    piece.blocks.swap(from.blocks);
    piece.chunks.swap(from.chunks);
  });
  find_clusters(plan, lending, involved);
}

} // namespace j2k
