// The headers that a container puts in front of a codestream.

#include "read/crc32.h"
#include "read/reader.h"

namespace j2k {
namespace {

u32 little_endian_at(Reader& reader, u64 offset, u32 size) {
  u32 value = 0, shift = 0;
  for (u8 byte : reader.view({offset, size}))
    value |= u32(byte) << shift, shift += 8;
  return value;
}

// APPNOTE.TXT 4.3.7. The data follows a name and an extra field. It is
// checked against its `crc` only if all of it has been read anyway.
std::vector<Extent> zip_data(
    Reader& reader, Extent given, std::optional<u32> crc) {
  constexpr u64 kFixedPart = 30;
  if (reader.size() < kFixedPart || number_at(reader, 0, 4) != 0x504B0304) {
    fail(Fault::Corrupt, "its header in the zip is damaged");
  }
  u64 header = kFixedPart + little_endian_at(reader, 26, 2) +
               little_endian_at(reader, 28, 2);
  if (crc && reader.memory() && header + given.size <= reader.size() &&
      crc32({reader.memory() + header, size_t(given.size)}) != *crc) {
    fail(Fault::Corrupt, "it does not have the CRC that the zip states");
  }
  return {{given.offset + header, given.size}};
}

// PS3.5 A.4. Each item is a tag, a length and a fragment.
std::vector<Extent> dicom_fragments(Reader& reader, Extent given) {
  constexpr u64 kHeader = 8;
  std::vector<Extent> fragments;
  u64 at = 0;
  while (at + kHeader <= reader.size() &&
         number_at(reader, at, 4) == 0xFEFF00E0) {
    u64 size = little_endian_at(reader, at + 4, 4);
    fragments.push_back({given.offset + at + kHeader, size});
    at += kHeader + size;
  }
  if (at == given.size) return fragments;
  fail(
      Fault::Corrupt,
      "the file's offset table is out of date, or this frame's items are "
      "damaged; Frames(pydicom.dcmread(path)) does not rely on the table");
}

} // namespace

std::optional<Source> unwrap(
    const Source& source, Attempt& attempt, Outlook outlook, Excerpt* excerpt) {
  constexpr u64 kUsualZipHeader = 512; // at most
  Source outer = source;
  outer.wrapping = Wrapping::None;
  if (source.wrapping == Wrapping::None) return outer;
  bool is_zip = source.wrapping == Wrapping::ZipEntry;
  Extent given = source.extents->front();
  if (is_zip) outer.extents->front().size += kUsualZipHeader;
  Reader reader(outer, attempt, excerpt);
  if ((!excerpt || excerpt->empty()) && !reader.want_start(outlook)) return {};
  Reader::Noting noting(reader);
  auto inner = is_zip ? zip_data(reader, given, source.crc)
                      : dicom_fragments(reader, given);
  outer.extents = std::move(inner);
  return outer;
}

} // namespace j2k
