# The drop-in libdnnl. Tests can't be linked with both libraries, so each program here is linked
# with one, and the comparison finds the other as a user's program would.

set(drop_in "$<TARGET_FILE:treadle_dnnl>")
set(use_drop_in "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:treadle_dnnl>")
add_test(NAME dnnl_exports COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/exports.sh" "${CMAKE_NM}" "${drop_in}"
                                   "${treadle_onednn}/include/oneapi/dnnl")

add_executable(dnnl_tests api_test.cpp invalid_test.cpp many_shapes_test.cpp)
target_include_directories(dnnl_tests SYSTEM PRIVATE "${treadle_onednn}/include")
target_compile_options(dnnl_tests PRIVATE -O0)
target_link_libraries(dnnl_tests PRIVATE treadle_dnnl GTest::gtest GTest::gtest_main)
set_target_properties(dnnl_tests PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/dnnl;$ORIGIN/../lib")
treadle_carry(dnnl_tests GTest::gtest)
treadle_carry(dnnl_tests GTest::gtest_main)
treadle_test(dnnl_api dnnl_tests)

if(TREADLE_SYCL_COMPILER)
  set(program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/dnnl_sycl_tests")
  treadle_add_sycl(
    dnnl_sycl_programs "${program}"
    SOURCES sycl_test.cpp
    COMPILE -O0 -isystem "${treadle_onednn}/include"
    LINK "-Wl,-rpath,$ORIGIN/../lib/dnnl"
    LIBRARIES treadle_dnnl GTest::gtest_main GTest::gtest)
  treadle_test(dnnl_sycl_interop "${program}")
  set(on_sycl TREADLE_DNNL_GPU=sycl CL_CONFIG_CPU_VECTORIZER_MODE=1 ${sycl_cache}-1)
  set_tests_properties(dnnl_sycl_interop PROPERTIES ENVIRONMENT "${on_sycl}")
endif()

find_library(real_dnnl dnnl PATHS "${treadle_onednn}" PATH_SUFFIXES lib lib/${CMAKE_LIBRARY_ARCHITECTURE}
             NO_DEFAULT_PATH NO_CACHE)
if(NOT real_dnnl)
  return()
endif()
cmake_path(GET real_dnnl PARENT_PATH real_folder)

file(GLOB cases CONFIGURE_DEPENDS *_cases.cpp)
add_executable(dnnl_compare main.cpp case.cpp ${cases})
# One translation unit, since dnnl.hpp takes most of the time.
set_target_properties(dnnl_compare PROPERTIES UNITY_BUILD ON INSTALL_RPATH "${real_folder}")
target_include_directories(dnnl_compare PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_include_directories(dnnl_compare SYSTEM PRIVATE "${treadle_onednn}/include")
target_compile_options(dnnl_compare PRIVATE -O0)
target_link_libraries(dnnl_compare PRIVATE "${real_dnnl}" ${CMAKE_DL_LIBS})
# oneDNN's build needs the libstdc++ beside it. LD_LIBRARY_PATH comes before a new run path.
target_link_options(dnnl_compare PRIVATE LINKER:--allow-shlib-undefined LINKER:--enable-new-dtags)

set(results "${CMAKE_CURRENT_BINARY_DIR}/onednn.results")
set(seeds 60)
add_test(NAME dnnl_onednn COMMAND dnnl_compare onednn "${results}" ${seeds})
# OpenMP's threads spin, which takes minutes beside other tests.
set_tests_properties(dnnl_onednn PROPERTIES FIXTURES_SETUP onednn_results ENVIRONMENT OMP_NUM_THREADS=1)

function(treadle_compare name environment mode)
  add_test(NAME ${name} COMMAND dnnl_compare ${mode} "${results}" ${ARGN})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED onednn_results SKIP_RETURN_CODE 77
                                          ENVIRONMENT "${environment}")
endfunction()

treadle_compare(dnnl_cpu "${use_drop_in}" treadle ${seeds})
treadle_compare(dnnl_preload "LD_PRELOAD=${drop_in}" treadle 1 cnn)
if(TREADLE_CUDA)
  treadle_compare(dnnl_cuda "${use_drop_in};TREADLE_DNNL_GPU=cuda" treadle-gpu ${seeds})
endif()
if(TREADLE_SYCL_COMPILER)
  # Every kernel is compiled at its first use, so this is a sample.
  treadle_compare(dnnl_sycl "${use_drop_in};${on_sycl}" treadle-gpu 2 reorder eltwise pooling)
endif()
