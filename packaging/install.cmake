# What `cmake --install` installs, and the .deb that `./dev package` makes of it.
include(GNUInstallDirs)
set(data ${CMAKE_INSTALL_DATADIR}/moontail)

install(TARGETS moontail)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs scripts TYPE DOC)
list(TRANSFORM source_folders APPEND /*.d.lua OUTPUT_VARIABLE definition_patterns)
file(GLOB_RECURSE definitions CONFIGURE_DEPENDS ${definition_patterns})
list(FILTER definitions EXCLUDE REGEX "/(native|types)\\.d\\.lua$") # not for scripts
install(FILES ${definitions} DESTINATION ${data}/definitions)
install(DIRECTORY packaging/monitoring DESTINATION ${data})

# Installs what `moontail generate WHAT` prints.
function(install_generated what folder name)
    set(file ${PROJECT_BINARY_DIR}/${name}.${what})
    install(CODE "file(REMOVE \"${file}\")") # it is root's after `sudo cmake --install`
    install(CODE "execute_process(COMMAND \"$<TARGET_FILE:moontail>\" generate ${what}
                                  OUTPUT_FILE \"${file}\" COMMAND_ERROR_IS_FATAL ANY)")
    install(FILES ${file} DESTINATION ${folder} RENAME ${name})
endfunction()
install_generated(man ${CMAKE_INSTALL_MANDIR}/man1 moontail.1)
install_generated(completion ${CMAKE_INSTALL_DATADIR}/bash-completion/completions moontail)
install_generated(schema ${data} manifest.schema.json)

# Only the .deb has these: they name its paths and its user.
set(deb_only COMPONENT service EXCLUDE_FROM_ALL)
install(FILES packaging/moontail.service DESTINATION /lib/systemd/system ${deb_only})
install(FILES packaging/moontail.yaml DESTINATION /etc/moontail ${deb_only})
install(FILES /usr/share/doc/liblua5.4-dev/copyright TYPE DOC RENAME copyright.lua5.4 ${deb_only}
        OPTIONAL)

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The moontail project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Change data capture for Postgres and SQLite, scripted in Lua")
set(CPACK_PACKAGE_DESCRIPTION "moontail captures committed changes into a durable journal, and
delivers them to Lua scripts, sinks, HTTP consumers and Kafka.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA packaging/debian/*)
include(CPack)
