# The installed tree finds its parts by relative paths, so it can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS rankfold EXPORT Rankfold DESTINATION lib)
install(DIRECTORY include/rankfold DESTINATION include)
install(FILES scripts/set_env.sh DESTINATION .)
install(FILES LICENSE DESTINATION share/doc/rankfold)

install(EXPORT Rankfold NAMESPACE Rankfold:: FILE RankfoldConfig.cmake DESTINATION lib/cmake/Rankfold)
write_basic_package_version_file(RankfoldConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/RankfoldConfigVersion.cmake DESTINATION lib/cmake/Rankfold)

configure_file(cmake/rankfold.pc.in rankfold.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rankfold.pc DESTINATION lib/pkgconfig)

# The same tree in a directory of its own, so that its programs shadow a vendor's only after set_env.sh.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME rankfold)
set(CPACK_PACKAGE_CONTACT Rankfold)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Collective communication on ordinary Linux hosts")
set(CPACK_PACKAGE_DESCRIPTION "To use it, source /opt/rankfold/set_env.sh.")
set(CPACK_PACKAGING_INSTALL_PREFIX /opt/rankfold)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libpmix2, libibverbs1, ibverbs-providers")
include(CPack)
