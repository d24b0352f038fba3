file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)

# The lists and the choice of tiles need no GPU compiler, and tiles are tested without one.
file(GLOB planning CONFIGURE_DEPENDS *.cpp)
target_sources(treadle_internal PRIVATE ${planning})

option(TREADLE_VENDOR_LIBRARIES "Let the cuda engine use cuBLASLt and cuDNN" ON)

if(TREADLE_CUDA)
  # The same sources as SYCL builds; this property holds only in this folder's targets.
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CUDA)
  file(GLOB nvidia CONFIGURE_DEPENDS cuda/*.cpp cuda/*.cu cuda/tensor/*.cpp cuda/tensor/*.cu cuda/vendor/*.cpp)
  add_library(treadle_cuda MODULE ${nvidia} ${kernels})

  # wgmma exists on sm_90 alone, and needs a target of its own.
  add_library(treadle_hopper OBJECT cuda/hopper/routine.cu)
  target_include_directories(treadle_hopper PUBLIC cuda)
  target_link_libraries(treadle_hopper PUBLIC treadle_internal)
  if(CMAKE_CUDA_ARCHITECTURES STREQUAL 90-virtual)
    set_target_properties(treadle_hopper PROPERTIES CUDA_ARCHITECTURES 90a-virtual)
  else()
    set_target_properties(treadle_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
  endif()

  target_link_libraries(treadle_cuda PRIVATE treadle_hopper treadle CUDA::cudart_static ${CMAKE_DL_LIBS})
  # Only their headers: the libraries are loaded at run time, if they are there.
  if(TREADLE_VENDOR_LIBRARIES)
    find_path(TREADLE_CUBLASLT_INCLUDE cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    find_path(TREADLE_CUDNN_INCLUDE cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    foreach(library CUBLASLT CUDNN)
      if(TREADLE_${library}_INCLUDE)
        target_include_directories(treadle_cuda SYSTEM PRIVATE ${TREADLE_${library}_INCLUDE})
        file(GLOB vendor cuda/vendor/*.cpp)
        set_property(SOURCE ${vendor} APPEND PROPERTY COMPILE_DEFINITIONS TREADLE_HAS_${library}=1)
      endif()
    endforeach()
  endif()
  target_link_options(treadle_cuda PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  set_target_properties(treadle_cuda PROPERTIES INSTALL_RPATH "$ORIGIN")
endif()

function(treadle_sycl_engine name output)
  file(GLOB runtime CONFIGURE_DEPENDS sycl/*.cpp)
  treadle_add_sycl(
    ${name} "${output}"
    SOURCES ${runtime} ${kernels}
    COMPILE -I${CMAKE_CURRENT_SOURCE_DIR}/sycl
    LINK -shared -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
    LIBRARIES treadle_internal treadle)
endfunction()

# Compiles the same kernels for another device. Linking would take three times as long, and ROCm.
function(treadle_sycl_target TREADLE_SYCL_TARGETS TREADLE_SYCL_FLAGS)
  treadle_sycl_engine(${TREADLE_SYCL_TARGETS} "")
  add_dependencies(sycl_targets ${TREADLE_SYCL_TARGETS})
endfunction()

if(TREADLE_SYCL_COMPILER)
  treadle_sycl_engine(treadle_sycl "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libtreadle_sycl.so")
  if(TREADLE_SYCL_CUDA_PATH)
    add_custom_target(sycl_targets)
    treadle_sycl_target(nvidia_gpu_sm_90 "--cuda-path=${TREADLE_SYCL_CUDA_PATH}")
    treadle_sycl_target(amd_gpu_gfx90a -nogpulib)
  endif()
endif()
