# Uses the C++ libraries that are installed, and gets the others: from conda-forge where there is a
# client for it, and else from their sources.

include(FetchContent)

function(treadle_conda_prefix name result)
  execute_process(
    COMMAND "${PROJECT_SOURCE_DIR}/cmake/conda-prefix" ${name}
    OUTPUT_VARIABLE prefix
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(${result} "${prefix}" PARENT_SCOPE)
endfunction()

macro(treadle_require package version repository tag)
  find_package(${package} ${version} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    treadle_conda_prefix(libraries treadle_libraries)
    find_package(${package} ${version} CONFIG QUIET PATHS "${treadle_libraries}" NO_DEFAULT_PATH)
  endif()
  if(NOT ${package}_FOUND)
    FetchContent_Declare(
      ${package} URL "https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz" SYSTEM)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

set(HWY_ENABLE_CONTRIB OFF CACHE BOOL "")
set(HWY_ENABLE_EXAMPLES OFF CACHE BOOL "")
set(HWY_ENABLE_TESTS OFF CACHE BOOL "")
treadle_require(hwy 1.3 google/highway 1.3.0)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
treadle_require(fmt 11 fmtlib/fmt 12.1.0)
treadle_require(CLI11 2.4 CLIUtils/CLI11 v2.5.0)
treadle_require(nlohmann_json 3.11 nlohmann/json v3.12.0)
if(TREADLE_TESTS)
  treadle_require(GTest 1.12 google/googletest v1.14.0)
endif()
find_package(Threads REQUIRED)

# Sets `treadle_onednn` to a folder with oneDNN's headers, of 3.13 or a later 3.x.
function(treadle_is_recent_onednn result folder)
  file(STRINGS "${folder}/oneapi/dnnl/dnnl_version.h" version REGEX "define DNNL_VERSION_M")
  if(NOT version MATCHES "MAJOR 3;.*MINOR ([0-9]+)" OR CMAKE_MATCH_1 LESS 13)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(TREADLE_DNNL)
  set(treadle_onednn "${TREADLE_ONEDNN_PREFIX}")
  if(NOT treadle_onednn)
    find_path(treadle_dnnl_headers oneapi/dnnl/dnnl_version.h NO_CACHE
              VALIDATOR treadle_is_recent_onednn)
    if(treadle_dnnl_headers)
      cmake_path(SET treadle_onednn NORMALIZE "${treadle_dnnl_headers}/..")
    else()
      treadle_conda_prefix(onednn treadle_onednn)
    endif()
  endif()
  if(NOT treadle_onednn)
    message(WARNING "Found no headers of oneDNN 3.13, so libdnnl.so.3 is left out")
  endif()
endif()
