# embed_files(OUTPUT FOLDER...) writes the assembly source of the table that
# runtime/base/embedded.h declares, with every Lua, web, YAML and SQL file under the folders.
function(embed_files output)
    set(patterns)
    foreach(folder ${ARGN})
        foreach(extension lua html css js yaml sql)
            list(APPEND patterns ${folder}/*.${extension})
        endforeach()
    endforeach()
    file(GLOB_RECURSE paths CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
    list(FILTER paths EXCLUDE REGEX "\\.d\\.lua$")
    list(SORT paths)

    set(entries "")
    foreach(path ${paths})
        string(APPEND entries "entry \"${path}\"\n")
    endforeach()
    file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
.macro entry path
    .pushsection .rodata
1:  .asciz "\path"
2:  .incbin "@PROJECT_SOURCE_DIR@/\path"
3:  .byte 0
    .popsection
    .dc.a 1b, 2b, 3b - 2b
.endm

.section .note.GNU-stack, "", %progbits
.section .data.rel.ro, "aw"
.balign 16
.globl embedded_files
embedded_files:
@entries@.dc.a 0, 0, 0
]])
    list(TRANSFORM paths PREPEND ${PROJECT_SOURCE_DIR}/)
    set_source_files_properties(${output} PROPERTIES OBJECT_DEPENDS "${paths}"
                                COMPILE_OPTIONS -Wno-unused-command-line-argument)
endfunction()
