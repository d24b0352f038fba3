// The named conversions under -ffast-math. Link this file into a program of its own: otherwise the
// linker may pick another file's copies of the inline functions.
#include <gtest/gtest.h>

#include "host_checks.hpp"

#if !defined(__FAST_MATH__) && !defined(__clang_analyzer__)
#error "compile this file with -ffast-math"
#endif

namespace treadle::golden {
namespace {

TEST(FastMathConversions, MatchEdges) { expect_host_edges(); }

TEST(FastMathConversions, MatchQuickDigests) { expect_host_digests(Depth::quick); }

}  // namespace
}  // namespace treadle::golden
