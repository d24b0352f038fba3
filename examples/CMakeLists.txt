# Each example checks its own result, so they run as tests too.

foreach(name residual_block training_step int8_inference)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE Treadle::treadle)
  add_test(NAME example_${name} COMMAND ${name})
endforeach()

if(TREADLE_CUDA)
  add_executable(cuda_stream cuda_stream.cu)
  target_link_libraries(cuda_stream PRIVATE Treadle::treadle)
  add_test(NAME example_cuda_stream COMMAND cuda_stream)
  set_tests_properties(example_cuda_stream PROPERTIES SKIP_REGULAR_EXPRESSION "engine: cuda found no device")
endif()

if(TREADLE_SYCL_COMPILER)
  set(program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/sycl_queue")
  treadle_add_sycl(sycl_queue_example "${program}" SOURCES sycl_queue.cpp LIBRARIES treadle)
  add_test(NAME example_sycl_queue COMMAND "${program}")
endif()
