cmake_minimum_required(VERSION 3.20)
project(moontail VERSION 0.2.0 LANGUAGES C ASM)

set(MOONTAIL_BUILD release CACHE STRING
    "release, checked (sanitizers, fault points), threads (ThreadSanitizer) or fuzz")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
    set(CMAKE_C_COMPILER_LAUNCHER
        env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

add_compile_options(-g -Wall -Wextra -Werror -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_compile_definitions(_GNU_SOURCE SQLITE_ENABLE_PREUPDATE_HOOK
                        MOONTAIL_VERSION="${PROJECT_VERSION}")
if(MOONTAIL_BUILD STREQUAL release)
    add_compile_options(-O2 -fstack-protector-strong)
    add_link_options(LINKER:-z,relro LINKER:--as-needed)
elseif(MOONTAIL_BUILD STREQUAL threads)
    add_compile_options(-O1 -fsanitize=thread)
    add_link_options(-fsanitize=thread)
else()
    add_compile_options(-O1 -fno-omit-frame-pointer -fsanitize=address,undefined
                        -fno-sanitize-recover=undefined)
    add_link_options(-fsanitize=address,undefined)
    add_compile_definitions(MOONTAIL_FAULTS)
endif()
if(MOONTAIL_BUILD STREQUAL fuzz)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(vendor/libraries.cmake)
include(tools/embed.cmake)

set(source_folders runtime data pipeline modules consumers server)
list(TRANSFORM source_folders APPEND /*.c OUTPUT_VARIABLE source_patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${source_patterns} program/modules.c)
embed_files(${PROJECT_BINARY_DIR}/embedded_files.s ${source_folders} scripts)

add_library(moontail_core STATIC ${sources} ${PROJECT_BINARY_DIR}/embedded_files.s)
target_include_directories(moontail_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(moontail_core PUBLIC vendor_libraries)
target_link_options(moontail_core INTERFACE -T${PROJECT_SOURCE_DIR}/runtime/script/preempt.ld)

add_executable(moontail program/main.c)
target_link_libraries(moontail PRIVATE moontail_core)
include(packaging/install.cmake)

# Each test program is a target named after its file, built on request into programs/.
file(GLOB programs CONFIGURE_DEPENDS spec/unit/*_test.c spec/fuzz/*_fuzz.c spec/peers/*_peer.c)
foreach(program ${programs})
    get_filename_component(name ${program} NAME_WE)
    add_executable(${name} EXCLUDE_FROM_ALL ${program})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY programs)
    target_link_libraries(${name} PRIVATE moontail_core)
    if(name MATCHES _fuzz$)
        target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    endif()
endforeach()
