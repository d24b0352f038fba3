# A package that works wherever it is moved. Its libraries find each other through their run paths,
# so the folders are always bin/, include/ and lib/.

include(CMakePackageConfigHelpers)

install(TARGETS treadle treadle_convert EXPORT Treadle LIBRARY DESTINATION lib)
install(TARGETS treadle_command RUNTIME DESTINATION bin)
install(DIRECTORY include/ DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/treadle)
treadle_install_companions(lib Unspecified)

install(EXPORT Treadle NAMESPACE Treadle:: FILE TreadleConfig.cmake DESTINATION lib/cmake/Treadle)
write_basic_package_version_file(TreadleConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/TreadleConfigVersion.cmake" DESTINATION lib/cmake/Treadle)

configure_file(cmake/treadle.pc.in treadle.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/treadle.pc" DESTINATION lib/pkgconfig)

if(TREADLE_SYCL_COMPILER)
  install(FILES "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libtreadle_sycl.so" DESTINATION lib)
endif()
