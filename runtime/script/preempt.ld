/* Marks the code of Lua's string and table libraries, for preempt.c. */
SECTIONS {
    .lua_libraries : {
        lua_libraries_start = .;
        *:lstrlib.o(.text .text.*)
        *:ltablib.o(.text .text.*)
        lua_libraries_end = .;
    }
} INSERT AFTER .text;

ASSERT(lua_libraries_start <= luaopen_string && luaopen_table < lua_libraries_end,
       "Lua must be linked from its static library")
