# Builds a library or program with DPC++, beside a project whose own compiler is another.
#
#   treadle_add_sycl(name output SOURCES ... [COMPILE options] [LINK options] LIBRARIES targets)
#
# With an empty `output`, the target only compiles the device's code, when it is asked for.

function(treadle_add_sycl name output)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;COMPILE;LINK;LIBRARIES")
  separate_arguments(flags NATIVE_COMMAND "${TREADLE_SYCL_FLAGS}")
  # DPC++ defaults to fast math, and to one device program that is compiled whole at first use.
  list(APPEND flags -fsycl -fsycl-targets=${TREADLE_SYCL_TARGETS} -O2 -fp-model=precise
       -ffp-contract=off -Wno-overriding-option -no-intel-lib)
  if(TREADLE_SYCL_TARGETS MATCHES "spir")
    list(APPEND flags -fsycl-device-code-split=per_kernel)
  else()
    list(APPEND flags -fsycl-device-code-split=per_source) # Compiled ahead of time, and faster so.
  endif()
  set(defines)
  if(TREADLE_SYCL_TARGETS MATCHES "nvidia")
    list(APPEND flags -Wno-unknown-cuda-version
         # Otherwise each thread copies the kernel's arguments to its stack.
         -fno-sycl-decompose-functor
         # Otherwise a vector load is split up to share code with the masked loads beside it.
         -mllvm -sink-common-insts=false
         # No launch has a global offset, for which each kernel would be built a second time.
         -mllvm -enable-global-offset=false)
    set(defines -DTREADLE_SYCL_FOR_NVIDIA)
  endif()

  if(NOT output)
    list(APPEND flags -fsycl-device-only -O0)
  endif()

  set(includes)
  set(libraries)
  foreach(library IN LISTS arg_LIBRARIES)
    set(folders "$<TARGET_PROPERTY:${library},INTERFACE_INCLUDE_DIRECTORIES>")
    list(APPEND includes "$<$<BOOL:${folders}>:-I$<JOIN:${folders},$<SEMICOLON>-I>>")
    list(APPEND libraries "$<TARGET_FILE:${library}>")
  endforeach()

  set(objects)
  foreach(source IN LISTS arg_SOURCES)
    get_filename_component(source "${source}" ABSOLUTE)
    file(RELATIVE_PATH relative "${PROJECT_SOURCE_DIR}" "${source}")
    string(MAKE_C_IDENTIFIER "${relative}" stem)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}_${stem}.o")
    add_custom_command(
      OUTPUT "${object}"
      # ccache goes by the dependency file here, since DPC++'s preprocessed output names temporary files.
      COMMAND ${CMAKE_COMMAND} -E env CCACHE_DEPEND=1 ${CMAKE_CXX_COMPILER_LAUNCHER}
              "${TREADLE_SYCL_COMPILER}" ${flags} -std=c++20 -fPIC -fvisibility=hidden -DNDEBUG -Wall
              -Wextra -fno-sycl-id-queries-fit-in-int ${defines} ${arg_COMPILE} "${includes}" -MD
              -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}"
      DEPFILE "${object}.d"
      COMMENT "Building SYCL object ${relative}"
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects "${object}")
  endforeach()

  if(NOT output)
    add_custom_target(${name} DEPENDS ${objects})
    return()
  endif()
  get_filename_component(runtime "${TREADLE_SYCL_COMPILER}/../../lib" ABSOLUTE)
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${TREADLE_SYCL_COMPILER}" ${flags} ${objects} ${libraries} ${arg_LINK}
            "-Wl,-rpath,$ORIGIN/../lib:${runtime}" -o "${output}"
    DEPENDS ${objects} ${arg_LIBRARIES}
    COMMENT "Linking ${name} with SYCL"
    VERBATIM)
  add_custom_target(${name} ALL DEPENDS "${output}")
endfunction()
