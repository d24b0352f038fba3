file(GLOB sources CONFIGURE_DEPENDS *.cpp benchdnn/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")

add_library(treadle_cli STATIC ${sources})
target_include_directories(treadle_cli PUBLIC .)
target_compile_definitions(treadle_cli PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(treadle_cli PUBLIC treadle_internal treadle nlohmann_json::nlohmann_json
                      PRIVATE CLI11::CLI11 fmt::fmt-header-only)
# Only the checker's loops gain from optimisation, which triples the build time.
target_compile_options(treadle_cli PRIVATE -O0)
set_source_files_properties(judge.cpp test_data.cpp timing.cpp trial.cpp
                            PROPERTIES COMPILE_OPTIONS "-O2;${TREADLE_CHECKER_OPTIONS}")
# The others instantiate the same templates, so they compile as one.
set_target_properties(treadle_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(treadle_command main.cpp)
target_link_libraries(treadle_command PRIVATE treadle_cli)
set_target_properties(treadle_command PROPERTIES OUTPUT_NAME treadle)
