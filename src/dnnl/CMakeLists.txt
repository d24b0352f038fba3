# oneDNN's C ABI, on the public API alone.

set(headers "${treadle_onednn}/include/oneapi/dnnl")

# A header without its comments and its experimental enumerators.
function(treadle_read_declarations result)
  set(all "")
  foreach(file IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
    file(READ "${file}" text)
    string(REGEX REPLACE "//[^\n]*" "" text "${text}")
    string(REGEX REPLACE "#if(def)? DNNL_EXPERIMENTAL[^#]*#endif" "" text "${text}")
    string(REPLACE ";" " " text "${text}")
    string(APPEND all "${text}")
  endforeach()
  set(${result} "${all}" PARENT_SCOPE)
endfunction()

# A table of names for each enum that dnnl_debug.h prints. Aliases are left out.
treadle_read_declarations(types "${headers}/dnnl_common_types.h" "${headers}/dnnl_types.h")
treadle_read_declarations(debug "${headers}/dnnl_debug.h")
string(REGEX MATCHALL "typedef enum {[^}]*} dnnl_[a-z_]+_t" enums "${types}")
set(tables "")
foreach(enum IN LISTS enums)
  string(REGEX MATCH "{([^}]*)} dnnl_([a-z_]+)_t" parts "${enum}")
  set(body "${CMAKE_MATCH_1}")
  set(type "${CMAKE_MATCH_2}")
  if(NOT debug MATCHES "\\(dnnl_${type}_t ")
    continue()
  endif()
  string(REGEX REPLACE "dnnl_[A-Za-z0-9_]+[ \n]*=[ \n]*dnnl_[A-Za-z0-9_]+" "" body "${body}")
  string(REGEX MATCHALL "dnnl_[A-Za-z0-9_]+" enumerators "${body}")
  string(APPEND tables "constexpr Name ${type}_names[] = {\n")
  foreach(enumerator IN LISTS enumerators)
    string(REGEX REPLACE "^dnnl_(.*_mode_|format_kind_)?" "" name "${enumerator}")
    string(REGEX REPLACE ".*(undef|any).*" "\\1" name "${name}")
    string(APPEND tables "    {${enumerator}, \"${name}\"},\n")
  endforeach()
  string(APPEND tables "};\n")
endforeach()
file(CONFIGURE OUTPUT generated/enumerators.inc CONTENT "${tables}")

# A refusal for each Graph and thread-pool function. They all return a status.
file(GLOB graph_headers "${headers}/dnnl_graph*.h")
treadle_read_declarations(absent ${graph_headers} "${headers}/dnnl_threadpool.h")
string(REGEX MATCHALL "DNNL_API[ \n]+dnnl_[a-z0-9_]+" functions "${absent}")
list(TRANSFORM functions REPLACE ".*(dnnl_graph.*)" "TREADLE_ABSENT(\\1, \"Graph API\")\n")
list(TRANSFORM functions REPLACE ".*(dnnl_threadpool.*)" "TREADLE_ABSENT(\\1, \"thread-pool API\")\n")
list(JOIN functions "" refusals)
file(CONFIGURE OUTPUT generated/absent.inc CONTENT "${refusals}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(treadle_dnnl SHARED ${sources})
target_include_directories(treadle_dnnl PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_include_directories(treadle_dnnl SYSTEM PRIVATE "${treadle_onednn}/include")
target_compile_definitions(treadle_dnnl PRIVATE DNNL_DLL DNNL_DLL_EXPORTS
                                                TREADLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(treadle_dnnl PRIVATE treadle ${CMAKE_DL_LIBS})
target_link_options(treadle_dnnl PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
                    LINKER:-Bsymbolic LINKER:--no-undefined)
# The CPU engine's threads live as long as the process, so dlclose must not take their code away.
target_link_options(treadle_dnnl PRIVATE LINKER:-z,nodelete)
# Its own folder, so that it shadows oneDNN only for those who ask.
set_target_properties(
  treadle_dnnl
  PROPERTIES OUTPUT_NAME dnnl
             SOVERSION 3
             LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/dnnl"
             INSTALL_RPATH "$ORIGIN/..")
# Most of it runs once for a descriptor, and builds in half the time so.
target_compile_options(treadle_dnnl PRIVATE -O1)
treadle_precompile(treadle_dnnl <oneapi/dnnl/dnnl_debug.h> request.hpp)
# It declares its functions without their parameters, and so must not see dnnl.h.
set_source_files_properties(absent.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
install(TARGETS treadle_dnnl LIBRARY DESTINATION lib/dnnl)

if(TREADLE_SYCL_COMPILER)
  set(bridge "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libtreadle_dnnl_sycl.so")
  treadle_add_sycl(
    treadle_dnnl_sycl "${bridge}"
    SOURCES sycl/bridge.cpp
    LINK -shared -Wl,--version-script=${PROJECT_SOURCE_DIR}/src/gpu/exports.map
    LIBRARIES treadle)
  install(FILES "${bridge}" DESTINATION lib)
endif()
