/* From the words of the command line to a command's `main`. */
#pragma once

/* `words` ends with NULL. Returns the exit code. */
int command_line_run(char **words);
