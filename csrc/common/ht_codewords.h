#pragma once

#include <array>

#include "portable/host.h"

namespace j2k {

// The codewords of the HT cleanup pass, by [0 in the first quad row, else 1]
// [context][the next 7 VLC bits], as
// rho << 12 | e_k << 8 | e_1 << 4 | u_off << 3 | length.
using Codewords = std::array<u16, 2 * 8 * 128>;
extern const Codewords kCodewords;

} // namespace j2k
