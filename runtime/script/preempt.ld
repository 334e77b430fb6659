/* Marks the code of the string and table libraries in Lua's static archive, for preempt.c. */
SECTIONS {
    .lua_libraries : {
        lua_libraries_start = .;
        *:lstrlib.o(.text .text.*)
        *:ltablib.o(.text .text.*)
        lua_libraries_end = .;
    }
} INSERT AFTER .text;
