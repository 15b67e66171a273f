#pragma once

#include "../native/harness.h"

namespace j2k {

inline constexpr size_t kOptionBytes = 64;

} // namespace j2k
