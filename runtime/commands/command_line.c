#include "runtime/commands/command_line.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/commands/catalog.h"
#include "runtime/commands/manual.h"
#include "runtime/log/log.h"
#include "runtime/manifest/nearest.h"

struct parse {
    char **words; /* those not read yet, ending with NULL */
    char *name;   /* the command's words so far */
    const struct command *command;
    cJSON *params;
    cJSON *operands;
    bool options_ended;
};

/* What looks like a URL may hold a password, so it is not repeated. */
static struct error *unknown_error(const char *what, const char *dashes,
                                   const struct nearest *nearest) {
    if (strpbrk(nearest->typed, "@="))
        return usage_error("unknown %s; see `moontail --help`", what);
    if (nearest->best)
        return usage_error("unknown %s \"%s%s\"; did you mean \"%s%s\"?", what, dashes,
                           nearest->typed, dashes, nearest->best);
    return usage_error("unknown %s \"%s%s\"; see `moontail --help`", what, dashes, nearest->typed);
}

static struct error *take_command_word(struct parse *parse, const char *word) {
    char *name = parse->name ? text_format("%s %s", parse->name, word) : text_copy(word);
    free(parse->name);
    parse->name = name;
    struct nearest nearest = {.typed = name};
    const struct command *command;
    bool is_known = false;
    for (size_t i = 0; (command = command_at(i)); i++) {
        if (strcmp(command->name, name) == 0)
            parse->command = command;
        is_known |= command_is_under(command, name);
        nearest_offer(&nearest, command->name);
    }
    return is_known ? NULL : unknown_error("command", "", &nearest);
}

static const struct command_option *find_option(const struct parse *parse, bool is_letter,
                                                struct nearest *nearest) {
    const struct command_option *lists[] = {parse->command ? parse->command->options : NULL,
                                            global_options};
    const char *typed = nearest->typed;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        OPTION_EACH (option, lists[i]) {
            if (is_letter ? !typed[1] && typed[0] == option_letter(option)
                          : strcmp(option->name, typed) == 0)
                return option;
            if (!is_letter)
                nearest_offer(nearest, option->name);
        }
    return NULL;
}

static struct error *set_option(struct parse *parse, const struct command_option *option,
                                const char *value) {
    if (!option->value && value)
        return usage_error("--%s takes no value", option->name);
    if (option->value && !value && !(value = *parse->words++))
        return usage_error("--%s needs a value: %s", option->name, option->value);
    if (value && json_get(parse->params, option->name))
        return usage_error("--%s is given twice", option->name);
    cJSON_AddItemToObject(parse->params, option->name,
                          value ? cJSON_CreateString(value) : cJSON_CreateTrue());
    return NULL;
}

/* After the first operand of a command such as `exec`, options that it lacks are operands. */
static bool passes_options_on(const struct parse *parse) {
    return parse->command && parse->operands->child && parse->command->operands &&
           strstr(parse->command->operands, "...");
}

static struct error *take_option(struct parse *parse, const char *word) {
    bool is_letter = word[1] != '-';
    const char *start = word + (is_letter ? 1 : 2);
    const char *end = strchrnul(start, '=');
    char *name = text_copy_n(start, (size_t)(end - start));
    struct nearest nearest = {.typed = name};
    const struct command_option *option = find_option(parse, is_letter, &nearest);
    struct error *error = NULL;
    if (option)
        error = set_option(parse, option, *end ? end + 1 : NULL);
    else if (passes_options_on(parse))
        cJSON_AddItemToArray(parse->operands, cJSON_CreateString(word));
    else
        error = unknown_error("option", is_letter ? "-" : "--", &nearest);
    free(name);
    return error;
}

static struct error *take_words(struct parse *parse) {
    for (const char *word; (word = *parse->words++);) {
        if (!parse->options_ended && strcmp(word, "--") == 0)
            parse->options_ended = true;
        else if (!parse->options_ended && word[0] == '-' && word[1])
            TRY(take_option(parse, word));
        else if (parse->command)
            cJSON_AddItemToArray(parse->operands, cJSON_CreateString(word));
        else if (!parse->name && strcmp(word, "help") == 0)
            cJSON_AddTrueToObject(parse->params, "help");
        else
            TRY(take_command_word(parse, word));
    }
    return NULL;
}

static struct error *operand_error(const struct command *command, const char *problem) {
    return usage_error("%s; usage: moontail %s%s%s", problem, command->name,
                       command->operands ? " " : "", command->operands ? command->operands : "");
}

/* Moves the operands into `params`, under the names that the command gives them. */
static struct error *name_operands(struct parse *parse) {
    const char *at = parse->command->operands ? parse->command->operands : "";
    for (; *at; at += strcspn(at, " "), at += *at == ' ') {
        bool is_optional = *at == '[';
        char name[32] = "";
        at += is_optional;
        for (size_t i = 0; i < sizeof name - 1 && (isalnum((unsigned char)*at) || *at == '_'); i++)
            name[i] = (char)tolower((unsigned char)*at++);
        if (!is_optional && !parse->operands->child)
            return operand_error(parse->command, "too few arguments");
        if (*at == '.') {
            cJSON_AddItemToObject(parse->params, name, parse->operands);
            parse->operands = cJSON_CreateArray();
        } else if (parse->operands->child) {
            cJSON_AddItemToObject(parse->params, name,
                                  cJSON_DetachItemFromArray(parse->operands, 0));
        }
    }
    return parse->operands->child ? operand_error(parse->command, "too many arguments") : NULL;
}

static struct error *configure_log(const cJSON *params) {
    static const char *const levels[] = {"debug", "info", "warn", "error"};
    const char *format = json_get_text(params, "log-format");
    const char *level = json_get_text(params, "log-level");
    if (format && strcmp(format, "text") != 0 && strcmp(format, "json") != 0)
        return usage_error("--log-format is text or json");
    for (enum log_level i = LOG_DEBUG; i <= LOG_ERROR; i++)
        if (strcmp(level ? level : "info", levels[i]) == 0) {
            log_configure(i, format && strcmp(format, "json") == 0);
            return NULL;
        }
    return usage_error("--log-level is debug, info, warn or error");
}

static bool takes_color(void) {
    const char *refused = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return !(refused && *refused) && terminal && strcmp(terminal, "dumb") != 0;
}

static int run_parsed(struct parse *parse) {
    if (json_get_flag(parse->params, "version"))
        return command_print(slice_of("moontail " MOONTAIL_VERSION "\n"));
    bool wants_help = json_get_flag(parse->params, "help");
    if (wants_help || !parse->command) {
        struct buffer help = {0};
        manual_help(&help, parse->name);
        int code = wants_help ? command_print(buffer_slice(&help)) : EXIT_USAGE;
        if (!wants_help)
            fputs(buffer_text(&help), stderr);
        buffer_free(&help);
        return code;
    }
    struct error *error = name_operands(parse);
    if (error)
        return command_exit(error);
    if (isatty(STDOUT_FILENO)) {
        cJSON_AddTrueToObject(parse->params, "terminal");
        cJSON_AddBoolToObject(parse->params, "color", takes_color());
    }
    const char *manifest = json_get_text(parse->params, "config");
    return parse->command->main(&(struct invocation){
        parse->command->name, manifest ? manifest : "moontail.yaml", parse->params});
}

int command_line_run(char **words) {
    struct parse parse = {
        .words = words, .params = cJSON_CreateObject(), .operands = cJSON_CreateArray()};
    struct error *error = take_words(&parse);
    if (!error)
        error = configure_log(parse.params);
    int code = error ? command_exit(error) : run_parsed(&parse);
    cJSON_Delete(parse.params);
    cJSON_Delete(parse.operands);
    free(parse.name);
    return code;
}
