#include "runtime/commands/catalog.h"

#include "runtime/entry/module.h"

const struct command_option global_options[] = {
    {"config", "FILE", "The manifest (default: moontail.yaml)"},
    {"log-format", "text|json", "The form of the log on stderr (default: text)"},
    {"log-level", "debug|info|warn|error", "The least level that is logged (default: info)"},
    {"help", NULL, "Show help, with examples"},
    {"version", NULL, "Show the version"},
    {0},
};

char option_letter(const struct command_option *option) {
    bool has_letter = strcmp(option->name, "config") == 0 || strcmp(option->name, "help") == 0 ||
                      strcmp(option->name, "yes") == 0;
    return has_letter ? option->name[0] : 0;
}

const struct command *command_at(size_t index) {
    for (const struct module *const *module = modules; *module; module++)
        for (const struct command *each = (*module)->commands; each && each->name; each++)
            if (index-- == 0)
                return each;
    return NULL;
}

bool command_is_under(const struct command *command, const char *name) {
    size_t size = strlen(name);
    return strncmp(command->name, name, size) == 0 &&
           (command->name[size] == '\0' || command->name[size] == ' ');
}
