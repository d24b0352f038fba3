file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)

# The lists and the choice of tiles need no GPU compiler, and tiles are tested without one.
file(GLOB planning CONFIGURE_DEPENDS *.cpp)
target_sources(treadle_internal PRIVATE ${planning})

if(TREADLE_CUDA)
  # The same sources as SYCL builds; this property holds only in this folder's targets.
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CUDA)
  add_library(treadle_cuda MODULE cuda/runtime.cpp cuda/probes.cu ${kernels})
  target_include_directories(treadle_cuda PRIVATE cuda)
  target_link_libraries(treadle_cuda PRIVATE treadle_internal treadle CUDA::cudart_static)
  target_link_options(treadle_cuda PRIVATE "LINKER:--exclude-libs,ALL")
  set_target_properties(treadle_cuda PROPERTIES INSTALL_RPATH "$ORIGIN")
endif()

if(TREADLE_SYCL_COMPILER)
  file(GLOB runtime CONFIGURE_DEPENDS sycl/*.cpp)
  treadle_add_sycl(
    treadle_sycl "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libtreadle_sycl.so"
    SOURCES ${runtime} ${kernels}
    COMPILE -I${CMAKE_CURRENT_SOURCE_DIR}/sycl
    LINK -shared -Wl,--exclude-libs,ALL
    LIBRARIES treadle_internal treadle)
endif()
