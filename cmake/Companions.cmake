# The libraries that must lie beside ours, in the build folder and wherever it is installed.

# Puts a copy of a dependency's shared library in the build's lib/.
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

# Installs Highway, unless it is linked statically, and the cuda engine. Further arguments are
# options of install().
function(treadle_install_companions folder component)
  set(where DESTINATION ${folder} COMPONENT ${component} ${ARGN})
  get_target_property(type hwy::hwy TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    install(FILES $<TARGET_FILE:hwy::hwy> RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy> ${where})
  endif()
  if(TREADLE_CUDA)
    install(TARGETS treadle_cuda LIBRARY ${where})
  endif()
endfunction()
