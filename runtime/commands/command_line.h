/* Parses the command line, and calls the `main` of the command that it names. */
#pragma once

/* `words` ends with NULL. Returns the exit code. */
int command_line_run(char **words);
