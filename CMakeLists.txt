cmake_minimum_required(VERSION 3.25)
project(Treadle VERSION 0.1.0 LANGUAGES CXX)

option(TREADLE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(treadle_has_nvcc ON)
endif()
option(TREADLE_CUDA "Build the cuda engine" ${treadle_has_nvcc})
set(TREADLE_SYCL_COMPILER "" CACHE FILEPATH "DPC++'s icpx; the sycl engine is built if it is set")
set(TREADLE_SYCL_TARGETS spir64 CACHE STRING "Device targets of the sycl engine, with commas")
set(TREADLE_SYCL_FLAGS "" CACHE STRING "More options for DPC++, such as --cuda-path=...")
option(TREADLE_DNNL "Build the drop-in libdnnl.so.3, if oneDNN's headers can be had" ${PROJECT_IS_TOP_LEVEL})
set(TREADLE_ONEDNN_PREFIX "" CACHE PATH "oneDNN's folder; the benchmark's peer is built if it is set")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# build/bin and build/lib run from anywhere, with no environment.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")

include(cmake/Dependencies.cmake)
include(cmake/Sycl.cmake)

if(TREADLE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    # Later GPUs compile sm_90's PTX when they load it.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  # The kernels say where they want a fused multiply-add.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>")
endif()

# Puts a copy of a dependency's shared library beside ours.
function(treadle_carry target dependency)
  get_target_property(type ${dependency} TYPE)
  get_target_property(imported ${dependency} IMPORTED)
  if(imported AND type STREQUAL "SHARED_LIBRARY")
    add_custom_command(
      TARGET ${target} POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:${dependency}>
              ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/$<TARGET_SONAME_FILE_NAME:${dependency}>)
  endif()
endfunction()

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off>")

add_subdirectory(src)
add_subdirectory(cli)
if(treadle_onednn)
  add_subdirectory(src/dnnl)
endif()
if(TREADLE_ONEDNN_PREFIX)
  add_subdirectory(bench)
endif()
if(TREADLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# The command and the libraries, without the tests.
add_custom_target(product DEPENDS treadle_command)
foreach(library treadle_cuda treadle_sycl treadle_dnnl treadle_dnnl_sycl)
  if(TARGET ${library})
    add_dependencies(product ${library})
  endif()
endforeach()

# The libraries find each other through their run paths, so the folders are always these.
install(TARGETS treadle treadle_command LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY include/ DESTINATION include)
install(DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/" DESTINATION lib FILES_MATCHING
        REGEX "/(libhwy\\.so.*|libtreadle_(cuda|sycl)\\.so)$" PATTERN dnnl EXCLUDE)
