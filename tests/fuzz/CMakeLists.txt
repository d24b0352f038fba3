# The fuzzer of problem lines: a project of its own, since it needs clang's libFuzzer and no engine.
# tests/fuzz/run builds and starts it.
cmake_minimum_required(VERSION 3.25)
project(TreadleFuzz LANGUAGES CXX)

find_package(fmt 11 CONFIG REQUIRED)
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
file(GLOB sources CONFIGURE_DEPENDS "${root}/cli/benchdnn/*.cpp" "${root}/src/ops/*.cpp"
     "${root}/src/core/*_problem.cpp")
foreach(name fail names program tag tensor)
  list(APPEND sources "${root}/src/core/${name}.cpp")
endforeach()

add_executable(fuzz_problem_lines problem_lines.cpp ${sources})
set_target_properties(fuzz_problem_lines PROPERTIES CXX_STANDARD 20 CXX_SCAN_FOR_MODULES OFF)
target_include_directories(fuzz_problem_lines PRIVATE "${root}/include" "${root}/src" "${root}/cli")
target_include_directories(
  fuzz_problem_lines SYSTEM PRIVATE $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties("${root}/cli/benchdnn/settings.cpp" "${root}/cli/benchdnn/values.cpp"
                            PROPERTIES COMPILE_DEFINITIONS FMT_HEADER_ONLY)
target_compile_definitions(fuzz_problem_lines PRIVATE _GLIBCXX_ASSERTIONS)
target_precompile_headers(fuzz_problem_lines PRIVATE <algorithm> <filesystem> <functional> <map> <set>
                          <treadle/treadle.hpp>)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
target_compile_options(fuzz_problem_lines PRIVATE -O1 -gline-tables-only ${sanitizers})
target_link_options(fuzz_problem_lines PRIVATE ${sanitizers})
