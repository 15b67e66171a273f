// Python finds its counterpart of each value by the name given here.

#include "bindings/bindings.h"
#include "gpu/sub_batch.h"

namespace j2k {

void bind_enums(nb::module_& m) {
  nb::enum_<Type>(m, "Type") // as MLX names them
      .value("uint8", U8)
      .value("int8", I8)
      .value("uint16", U16)
      .value("int16", I16)
      .value("float16", F16)
      .value("bfloat16", BF16)
      .value("uint32", U32)
      .value("int32", I32)
      .value("float32", F32)
      .value("uint64", U64)
      .value("int64", I64)
      .value("float64", F64);
  nb::enum_<Color>(m, "Color")
      .value("auto", Color::Auto)
      .value("ycbcr", Color::Ycbcr)
      .value("raw", Color::Raw)
      .value("decodes_to_rgb", Color::DecodesToRgb)
      .value("decodes_to_ycbcr", Color::DecodesToYcbcr);
  nb::enum_<Medium>(m, "Medium")
      .value("store", Medium::Store)
      .value("compressed", Medium::Compressed);
  nb::enum_<Wrapping>(m, "Wrapping")
      .value("none", Wrapping::None)
      .value("zip_entry", Wrapping::ZipEntry)
      .value("dicom_items", Wrapping::DicomItems);
  nb::enum_<Fault>(m, "Fault")
      .value("CorruptError", Fault::Corrupt)
      .value("TruncatedError", Fault::Truncated)
      .value("UnsupportedError", Fault::Unsupported)
      .value("LimitError", Fault::Limit)
      .value("ReadError", Fault::Read);

  nb::enum_<gpu::Kernel>(m, "Kernel", nb::is_arithmetic())
      .value("classic", gpu::Kernel::Classic)
      .value("ht", gpu::Kernel::Ht)
      .value("coefficients", gpu::Kernel::Coefficients)
      .value("wavelet", gpu::Kernel::Wavelet)
      .value("resize", gpu::Kernel::Resize);
  nb::enum_<ClassicKind>(m, "ClassicKind", nb::is_arithmetic())
      .value("USUAL_CLASSIC", USUAL_CLASSIC)
      .value("UNUSUAL_CLASSIC", UNUSUAL_CLASSIC);
  nb::enum_<BlockKind>(m, "BlockKind", nb::is_arithmetic())
      .value("MAGSGN_WIDE", MAGSGN_WIDE)
      .value("MAGSGN_SLIM", MAGSGN_SLIM)
      .value("REFINED_HT", REFINED_HT)
      .value("ASSEMBLE", ASSEMBLE)
      .value("CLEAR", CLEAR)
      .value("GENERAL_HT", GENERAL_HT);
  nb::enum_<LevelKind> levels(m, "LevelKind", nb::is_arithmetic());
  auto both_wavelets = [&](std::string name, LevelKind kind) {
    levels.value((name + "_53").c_str(), kind);
    levels.value((name + "_97").c_str(), LevelKind(kind + REAL));
  };
  both_wavelets("LIFT_INNER", LIFT_INNER);
  both_wavelets("LIFT_ONE", LIFT_ONE);
  both_wavelets("LIFT_THREE", LIFT_THREE);
  both_wavelets("LIFT_THIN", LIFT_THIN);
  both_wavelets("POINTS", POINTS);
  both_wavelets("LIFT_CHAIN", LIFT_CHAIN);
  levels.value("FILL", FILL);
}

} // namespace j2k
