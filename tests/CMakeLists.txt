set(convert_data "TREADLE_CONVERT_DATA=\"${CMAKE_CURRENT_SOURCE_DIR}/convert/data\"")

function(treadle_test_program name)
  add_executable(${name} ${ARGN})
  target_compile_definitions(
    ${name} PRIVATE ${convert_data} TREADLE_SUITES="${PROJECT_SOURCE_DIR}/bench/suites"
                    TREADLE_PROBLEMS="${CMAKE_CURRENT_SOURCE_DIR}/problems")
  target_link_libraries(${name} PRIVATE treadle_cli GTest::gtest GTest::gtest_main)
  treadle_carry(${name} GTest::gtest)
  treadle_carry(${name} GTest::gtest_main)
endfunction()

# A run in which every test was skipped counts as skipped. gtest lists any failure after them.
function(treadle_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests.[\n](. +SKIPPED [^\n]*[\n])+([\n]|$)")
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER sources EXCLUDE REGEX "_interop_test.cpp$")
list(APPEND sources any_plan.cpp breaker.cpp)
set_source_files_properties(command_test.cpp PROPERTIES COMPILE_DEFINITIONS
                                                        TREADLE_DOCS="${PROJECT_SOURCE_DIR}/docs")
treadle_test_program(treadle_tests ${sources})
target_compile_options(treadle_tests PRIVATE -O0)
treadle_precompile(treadle_tests <random> problems.hpp)
treadle_test(core treadle_tests --gtest_filter=-On/*)
foreach(engine cpu_avx512 cpu_avx2 cpu_baseline cuda)
  treadle_test(${engine} treadle_tests --gtest_filter=On/*/${engine})
endforeach()
set(reducing "On/Lines.*/sycl:On/*GroupNorm*/sycl:On/*SubGroups*/sycl:On/*OfReducing/sycl")
treadle_test(sycl treadle_tests --gtest_filter=On/*/sycl-${reducing})
treadle_test(sycl_reducing treadle_tests --gtest_filter=${reducing})

treadle_test_program(convert_tests convert/cli_test.cpp convert/generic_test.cpp
                     convert/named_test.cpp convert/types_test.cpp)
treadle_test(convert convert_tests)
treadle_test_program(fast_math_tests convert/fast_math_test.cpp)
target_compile_options(fast_math_tests PRIVATE -ffast-math)
target_link_options(fast_math_tests PRIVATE -ffast-math)
treadle_test(convert_fast_math fast_math_tests)

set(full_digests --gtest_also_run_disabled_tests --gtest_filter=*Full*)
add_custom_target(full_digests COMMAND convert_tests ${full_digests} USES_TERMINAL)

if(TREADLE_CUDA)
  treadle_test_program(cuda_tests cuda_interop_test.cpp convert/cuda_test.cu)
  target_link_libraries(cuda_tests PRIVATE CUDA::cudart_static)
  treadle_test(cuda_programs cuda_tests)
  add_custom_target(full_digests_cuda COMMAND cuda_tests ${full_digests} USES_TERMINAL)
endif()

if(TREADLE_SYCL_COMPILER)
  set(sycl_tests "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/sycl_tests")
  treadle_add_sycl(
    sycl_programs "${sycl_tests}"
    SOURCES sycl_interop_test.cpp convert/sycl_test.cpp
    COMPILE -D${convert_data}
    LIBRARIES treadle GTest::gtest_main GTest::gtest)
  treadle_test(sycl_programs "${sycl_tests}" --gtest_filter=-*Width*)
  set(sycl_cache SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=${PROJECT_BINARY_DIR}/sycl-cache)
  # Not for sycl_programs: DPC++'s disk cache crashes on kernels that use its own bfloat16.
  # Kernels compile in a quarter of the time if the OpenCL CPU runtime doesn't vectorize them. Its
  # emulated sub-groups then fail across barriers, so those that reduce get the narrowest real ones.
  set_tests_properties(sycl_reducing PROPERTIES COST 1000 ENVIRONMENT "CL_CONFIG_CPU_VECTORIZER_MODE=4;${sycl_cache}-4")
  set_tests_properties(sycl PROPERTIES ENVIRONMENT "CL_CONFIG_CPU_VECTORIZER_MODE=1;${sycl_cache}-1")

  # The OpenCL CPU runtime takes its sub-group width from this variable, which the disk cache
  # doesn't know of. Only group normalization and the teams of lines use sub-groups.
  foreach(width 16 32 64)
    treadle_test(sycl_width_${width} "${sycl_tests}" --gtest_filter=*Width*)
    treadle_test(sycl_norm_${width} treadle_tests --gtest_filter=On/GroupNormData.*/sycl:On/Problems.SubGroups*/sycl)
    set_tests_properties(
      sycl_width_${width} sycl_norm_${width}
      PROPERTIES ENVIRONMENT "CL_CONFIG_CPU_VECTORIZER_MODE=${width};${sycl_cache}-${width}")
  endforeach()
  # That runtime takes a quarter of an hour to compile these two kernels for 64 lanes.
  set_property(TEST sycl_norm_64 APPEND PROPERTY ENVIRONMENT TREADLE_TEST_WITHOUT=rows)
endif()

if(TARGET treadle_dnnl)
  add_subdirectory(dnnl)
endif()

# Long tests, which are built and run only on request: see docs/testing.md.
treadle_test_program(large_tests large/large_test.cpp)
set_target_properties(large_tests PROPERTIES EXCLUDE_FROM_ALL ON)
