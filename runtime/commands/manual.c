#include "runtime/commands/manual.h"

#include "runtime/commands/catalog.h"

enum { LINE_WIDTH = 80, HANGING_INDENT = 28 };

#define TAGLINE "capture the changes of Postgres and SQLite, and run Lua on them"
#define EXIT_CODES "Exit 0 is success, 1 a failure, and 2 wrong usage or a bad manifest."

static size_t column_of(const struct buffer *out) {
    const char *newline = out->size ? memrchr(out->data, '\n', out->size) : NULL;
    return newline ? (size_t)(out->data + out->size - newline - 1) : out->size;
}

/* Fills lines from the column `indent` on, and ends the last. */
static void put_wrapped(struct buffer *out, size_t indent, const char *text) {
    for (bool is_first = true; *text; is_first = false) {
        size_t size = strcspn(text, " \n");
        size_t column = column_of(out);
        if (is_first ? column && column >= indent : column + 1 + size > LINE_WIDTH)
            buffer_put_byte(out, '\n');
        else if (!is_first && column > indent)
            buffer_put_byte(out, ' ');
        column = column_of(out);
        buffer_printf(out, "%*s%.*s", (int)(column < indent ? indent - column : 0), "", (int)size,
                      text);
        if (text[size] == '\n')
            buffer_put_byte(out, '\n');
        text += size + (text[size] != '\0');
    }
    if (column_of(out))
        buffer_put_byte(out, '\n');
}

static void put_synopsis(struct buffer *out, const struct command *command) {
    buffer_put_text(out, command->name);
    if (command->operands)
        buffer_printf(out, " %s", command->operands);
}

static void put_option_name(struct buffer *out, const struct command_option *option) {
    if (option_letter(option))
        buffer_printf(out, "-%c, ", option_letter(option));
    buffer_printf(out, "--%s", option->name);
    if (option->value)
        buffer_printf(out, " %s", option->value);
}

static void help_options(struct buffer *out, const char *heading,
                         const struct command_option *options) {
    if (options && options->name)
        buffer_printf(out, "\n%s:\n", heading);
    OPTION_EACH (option, options) {
        buffer_put_text(out, "  ");
        put_option_name(out, option);
        put_wrapped(out, HANGING_INDENT, option->help);
    }
}

static void help_command(struct buffer *out, const struct command *command) {
    buffer_put_text(out, "Usage: moontail ");
    put_synopsis(out, command);
    buffer_printf(out, " [OPTION...]\n\n%s.\n", command->summary);
    if (command->details) {
        buffer_put_byte(out, '\n');
        put_wrapped(out, 0, command->details);
    }
    help_options(out, "Options", command->options);
    help_options(out, "Options of every command", global_options);
    buffer_put_text(out, "\nExamples:\n");
    for (const char *line = command->examples; line && *line; line += *line == '\n') {
        int size = (int)strcspn(line, "\n");
        buffer_printf(out, "  %.*s\n", size, line);
        line += size;
    }
}

void manual_help(struct buffer *out, const char *name) {
    const struct command *command;
    for (size_t i = 0; name && (command = command_at(i)); i++)
        if (strcmp(command->name, name) == 0) {
            help_command(out, command);
            return;
        }
    buffer_put_text(out, "moontail: " TAGLINE "\n\n"
                         "Usage: moontail COMMAND [OPTION...]\n\nCommands:\n");
    for (size_t i = 0; (command = command_at(i)); i++)
        if (!name || command_is_under(command, name)) {
            buffer_put_text(out, "  ");
            put_synopsis(out, command);
            put_wrapped(out, HANGING_INDENT, command->summary);
        }
    help_options(out, "Options of every command", global_options);
    buffer_put_text(out, "\nExamples:\n  moontail init && moontail run\n"
                         "  moontail tail postgres://localhost/shop --tables public.orders\n\n"
                         "`moontail COMMAND --help` says more.\n" EXIT_CODES "\n");
}

/* Writes lines that roff takes as text, and nothing else. */
static void man_text(struct buffer *out, const char *text) {
    for (; *text; text++) {
        if (column_of(out) == 0 && (*text == '.' || *text == '\''))
            buffer_put_text(out, "\\&");
        if (*text == '\\' || *text == '-' || *text == '\'')
            buffer_put_text(out, *text == '-' ? "\\-" : *text == '\\' ? "\\e" : "\\(aq");
        else
            buffer_put_byte(out, *text);
    }
    if (column_of(out))
        buffer_put_byte(out, '\n');
}

static void man_options(struct buffer *out, const struct command_option *options) {
    OPTION_EACH (option, options) {
        struct buffer name = {0};
        put_option_name(&name, option);
        buffer_put_text(out, ".TP\n.B\n");
        man_text(out, buffer_text(&name));
        man_text(out, option->help);
        buffer_free(&name);
    }
}

static void man_command(struct buffer *out, const struct command *command) {
    struct buffer synopsis = {0};
    put_synopsis(&synopsis, command);
    buffer_put_text(out, ".SS ");
    man_text(out, buffer_text(&synopsis));
    buffer_free(&synopsis);
    char *about =
        text_format("%s.\n%s", command->summary, command->details ? command->details : "");
    man_text(out, about);
    free(about);
    man_options(out, command->options);
    buffer_put_text(out, ".PP\n.RS\n.EX\n");
    man_text(out, command->examples ? command->examples : "");
    buffer_put_text(out, ".EE\n.RE\n");
}

void manual_man_page(struct buffer *out) {
    buffer_put_text(out, ".TH MOONTAIL 1 \"\" \"moontail " MOONTAIL_VERSION "\"\n"
                         ".SH NAME\nmoontail \\- " TAGLINE "\n"
                         ".SH SYNOPSIS\n.B moontail\n.I COMMAND\n.RI [ OPTION ...]\n"
                         ".SH DESCRIPTION\n"
                         "moontail keeps the committed changes of a database in a durable journal, "
                         "and delivers them to scripts and other consumers.\n"
                         "A manifest names the databases and the consumers.\n"
                         "Data goes to stdout, and the log to stderr.\n"
                         ".SH OPTIONS\n");
    man_options(out, global_options);
    buffer_put_text(out, ".SH COMMANDS\n");
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++)
        man_command(out, command);
    buffer_put_text(out,
                    ".SH SIGNALS\nSIGINT and SIGTERM stop a host cleanly; a second one ends it "
                    "at once.\nSIGHUP reloads the manifest.\n"
                    ".SH EXIT STATUS\n" EXIT_CODES "\n");
}

static void bash_options(struct buffer *out, const struct command_option *options) {
    OPTION_EACH (option, options) {
        buffer_printf(out, " --%s", option->name);
    }
}

void manual_bash_completion(struct buffer *out) {
    buffer_put_text(out, "# bash completion for moontail\n_moontail() {\n    local -A options=(\n");
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        buffer_printf(out, "        ['%s']='", command->name);
        bash_options(out, command->options);
        buffer_put_text(out, "'\n");
    }
    buffer_put_text(out, "    )\n    local globals='");
    bash_options(out, global_options);
    buffer_put_text(out, "' command='' words='' word\n    case $3 in\n");
    OPTION_EACH (option, global_options) {
        if (option->value && strchr(option->value, '|'))
            buffer_printf(out, "        --%s) words='%s' ;;\n", option->name, option->value);
    }
    buffer_put_text(
        out, "        -c | --config) return ;;\n"
             "    esac\n"
             "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n"
             "        [[ $(printf '|%s ' \"${!options[@]}\") == *\"|$command$word \"* ]] && "
             "command+=\"$word \"\n"
             "    done\n"
             "    if [[ -z $words && $2 == -* ]]; then\n"
             "        word=${command% }\n"
             "        words=\"$globals ${options[${word:- }]-}\"\n"
             "    elif [[ -z $words ]]; then\n"
             "        for word in \"${!options[@]}\"; do\n"
             "            [[ $word == \"$command\"* ]] && word=${word#\"$command\"} && "
             "words+=\" ${word%% *}\"\n"
             "        done\n"
             "    fi\n"
             "    mapfile -t COMPREPLY < <(compgen -W \"${words//|/ }\" -- \"$2\" | sort -u)\n"
             "}\n"
             "complete -o default -F _moontail moontail\n");
}
