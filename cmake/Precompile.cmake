# Parsing the common headers takes two thirds of the time of most files.
#
#   treadle_precompile(target [more headers])

function(treadle_precompile target)
  target_precompile_headers(
    ${target} PRIVATE <algorithm> <cmath> <functional> <map> <mutex> <numeric> <set> <variant>
    <treadle/treadle.hpp> ${ARGN})
endfunction()
