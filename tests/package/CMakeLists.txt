# Treadle as its users get it: the installed package, and the Python one.

add_test(NAME package COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check" "${PROJECT_BINARY_DIR}")
set_tests_properties(package PROPERTIES ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}")

if(TREADLE_PYTHON)
  find_package(Python REQUIRED)
  set(site "${PROJECT_BINARY_DIR}/site")
  add_test(NAME python_install COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}"
                                       --component python --prefix "${site}")
  add_test(NAME python COMMAND "${Python_EXECUTABLE}" -m pytest -q WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(python_install PROPERTIES FIXTURES_SETUP site)
  set_tests_properties(python PROPERTIES FIXTURES_REQUIRED site ENVIRONMENT "PYTHONPATH=${site}")
endif()
