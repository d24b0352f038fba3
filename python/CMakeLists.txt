# The component `python` is the folder treadle/ of a wheel: the package, with the command and the
# libraries inside it.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS native/module.cpp native/openmp.cpp
                    native/primitives.cpp)
target_link_libraries(_native PRIVATE treadle_internal treadle)
target_compile_definitions(_native PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib"
                                         LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

set(component COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY treadle DESTINATION . ${component} PATTERN __pycache__ EXCLUDE)
install(TARGETS _native LIBRARY DESTINATION treadle ${component})
install(TARGETS treadle_command RUNTIME DESTINATION treadle/bin ${component})
# A wheel holds no links.
install(FILES $<TARGET_FILE:treadle> RENAME $<TARGET_SONAME_FILE_NAME:treadle>
        DESTINATION treadle/lib ${component})
treadle_install_companions(treadle/lib python EXCLUDE_FROM_ALL)
