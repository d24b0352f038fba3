#!/usr/bin/env bash
# Checks that a library exports the functions of oneDNN's C headers, and nothing else.
#   exports.sh NM LIBRARY HEADERS
set -euo pipefail

declared=$(cat "$3"/dnnl{,_common,_debug,_graph*,_threadpool,_sycl}.h | sed 's|//.*||' | tr '\n' ' ' |
  grep -oE 'DNNL_API[ *]+dnnl_[a-z0-9_]+' | grep -oE 'dnnl_.*' | sort -u)
exported=$("$1" --dynamic --defined-only --format=posix "$2" | cut -d ' ' -f 1 | sort -u)
grep -qx dnnl_primitive_execute <<<"$declared"
diff <(echo "$declared") <(echo "$exported")
echo "$(wc -l <<<"$exported") functions"
