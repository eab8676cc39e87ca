# What an installation has beside the binaries: headers, find_package(einfold), pkg-config and Julia.
include(CMakePackageConfigHelpers)

# The tables of the plug-ins are internal to a build.
install(DIRECTORY include/einfold DESTINATION include PATTERN *plugin.h EXCLUDE)

install(EXPORT einfold NAMESPACE einfold:: FILE einfoldConfig.cmake DESTINATION lib/cmake/einfold)
write_basic_package_version_file(einfoldConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/einfoldConfigVersion.cmake DESTINATION lib/cmake/einfold)

configure_file(cmake/einfold.pc.in einfold.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/einfold.pc DESTINATION lib/pkgconfig)

install(DIRECTORY julia/ DESTINATION share/einfold/julia PATTERN Manifest.toml EXCLUDE)
install(FILES LICENSE DESTINATION share/einfold)
