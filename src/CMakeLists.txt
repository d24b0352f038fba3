file(GLOB internal CONFIGURE_DEPENDS core/*_problem.cpp ops/*.cpp composed/*.cpp reference/*.cpp)
file(GLOB cpu CONFIGURE_DEPENDS cpu/*.cpp)
list(FILTER cpu EXCLUDE REGEX "/threads.cpp$")
file(GLOB cpu_kernels CONFIGURE_DEPENDS cpu/*_kernels.cpp)
# A contraction's tiles fill the registers, which leaves no room to schedule.
list(FILTER cpu_kernels EXCLUDE REGEX "/contraction_[a-z_]*.cpp$")

# What the library, the GPU engines, the command and the tests each link for themselves, so that
# libtreadle.so exports only the public API.
add_library(
  treadle_internal STATIC
  core/check_call.cpp
  core/choose.cpp
  core/fail.cpp
  core/overlap.cpp
  core/product.cpp
  core/program.cpp
  cpu/threads.cpp
  ${internal})
target_include_directories(treadle_internal PUBLIC . ../include)
target_link_libraries(treadle_internal PUBLIC Threads::Threads)
target_include_directories(
  treadle_internal SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(
  treadle_internal SYSTEM PRIVATE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
file(GLOB reference CONFIGURE_DEPENDS reference/*.cpp)
set_source_files_properties(${reference} PROPERTIES COMPILE_OPTIONS "${TREADLE_CHECKER_OPTIONS}")
treadle_precompile(treadle_internal <core/choose.hpp> <core/operation.hpp> <ops/common.hpp>)

# <treadle/convert.hpp> needs no library.
add_library(treadle_convert INTERFACE)
add_library(Treadle::convert ALIAS treadle_convert)
set_target_properties(treadle_convert PROPERTIES EXPORT_NAME convert)
target_compile_features(treadle_convert INTERFACE cxx_std_20)
target_include_directories(treadle_convert INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>
                                                     $<INSTALL_INTERFACE:include>)

add_library(
  treadle SHARED
  core/engine.cpp
  core/names.cpp
  core/plan.cpp
  core/tag.cpp
  core/tensor.cpp
  core/transfer.cpp
  ${cpu})
add_library(Treadle::treadle ALIAS treadle)
target_link_libraries(treadle PUBLIC treadle_convert
                      PRIVATE treadle_internal $<BUILD_INTERFACE:hwy::hwy> ${CMAKE_DL_LIBS})
target_link_options(treadle PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# On x86 that leaves AVX-512, AVX2 and the baseline. Each costs as much build time as the others.
target_compile_definitions(
  treadle PRIVATE "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128)")
set_target_properties(treadle PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                         INSTALL_RPATH "$ORIGIN")
# Without these, gcc leaves independent chains of instructions one after the other. With a
# sanitizer's checks among them, they would only slow the build.
set(scheduled "$<AND:$<CXX_COMPILER_ID:GNU>,$<NOT:$<CONFIG:Sanitized>>>")
set_source_files_properties(
  ${cpu_kernels} PROPERTIES COMPILE_OPTIONS "$<${scheduled}:-fschedule-insns;-fsched-pressure;-fpeel-loops;-fno-tree-slp-vectorize>")
treadle_precompile(treadle <core/map_problem.hpp> <cpu/device.hpp> <cpu/evaluator.hpp>)
treadle_carry(treadle hwy::hwy)

add_subdirectory(gpu)
