# What `cmake --install` lays down. Every path in it is relative, so the prefix can be chosen or moved afterwards.
include(CMakePackageConfigHelpers)

set_target_properties(stoker PROPERTIES SOVERSION 0)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

foreach(library stoker stoker_static)
  if(TARGET ${library})
    install(TARGETS ${library} EXPORT Stoker INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endif()
endforeach()
foreach(command stoker_cli stoker_trtexec)
  if(TARGET ${command})
    set_target_properties(${command} PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
    install(TARGETS ${command})
  endif()
endforeach()
install(FILES include/stoker.h TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/stoker)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Stoker)
install(EXPORT Stoker NAMESPACE Stoker:: FILE StokerConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(StokerConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/StokerConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/stoker.pc.in stoker.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/stoker.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
