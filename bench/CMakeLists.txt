# The CPU's peer. oneDNN is linked into this program alone.
find_library(onednn dnnl PATHS "${TREADLE_ONEDNN_PREFIX}/lib" NO_DEFAULT_PATH REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS onednn/*.cpp)
add_executable(onednn_peer ${sources})
target_include_directories(onednn_peer SYSTEM PRIVATE "${TREADLE_ONEDNN_PREFIX}/include")
target_link_libraries(onednn_peer PRIVATE treadle_cli fmt::fmt-header-only ${onednn})
# Its build needs the libstdc++ beside it.
target_link_options(onednn_peer PRIVATE "LINKER:--allow-shlib-undefined")
set_target_properties(onednn_peer PROPERTIES INSTALL_RPATH "$ORIGIN/../lib;${TREADLE_ONEDNN_PREFIX}/lib")
