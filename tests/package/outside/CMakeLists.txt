# A project of a user's. It gets Treadle as an installed package, or from TREADLE_SOURCE.
cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES CXX)

if(TREADLE_SOURCE)
  add_subdirectory("${TREADLE_SOURCE}" treadle)
else()
  find_package(Treadle 0.1 REQUIRED)
endif()

add_executable(uses_library uses_library.cpp)
target_link_libraries(uses_library PRIVATE Treadle::treadle)
add_executable(uses_header uses_header.cpp)
target_link_libraries(uses_header PRIVATE Treadle::convert)
