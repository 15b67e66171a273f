#pragma once

#include <sstream>
#include <string>

namespace j2k {

// One for each kind of mlx_j2k.DecodeError.
enum class Fault { Corrupt, Truncated, Unsupported, Limit, Read };

// What is wrong with one image. The planner catches it and fails that image
// alone. From describe() and from the GPU's tables, it reaches Python.
struct Error {
  Fault fault;
  std::string cause;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Fault fault, Parts... parts) {
  throw Error{fault, text(parts...)};
}

} // namespace j2k
