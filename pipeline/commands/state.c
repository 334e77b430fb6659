/* `state copy`. It holds both the state directory and the lease, so no host writes to either side.
 * A copy that is cut short must not pass for a whole one. So Postgres is marked as incomplete until
 * the end, and a directory gets its state.db last. */
#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "pipeline/commands/commands.h"
#include "pipeline/journal/archive.h"
#include "runtime/base/file.h"
#include "runtime/entry/host.h"
#include "runtime/host/election.h"
#include "runtime/host/state_dir.h"
#include "runtime/manifest/manifest.h"
#include "runtime/store/copy.h"
#include "runtime/store/postgres.h"
#include "runtime/store/state.h"

#define JOURNAL_SUFFIX ".db"

struct transfer {
    const cJSON *manifest;
    bool to_postgres, replaces;
    struct store *remote; /* the state store in Postgres, for the lease and the list of journals */
    char *state_path;
    cJSON *local_ids, *remote_ids; /* of the sources that have a journal on each side */
};

static char *journal_path(const char *id) {
    return text_format("%s/journals/%s" JOURNAL_SUFFIX, host_state_dir(), id);
}

static void list_local_journals(cJSON *ids) {
    char *folder = text_format("%s/journals", host_state_dir());
    DIR *files = opendir(folder);
    for (const struct dirent *file; files && (file = readdir(files));) {
        const char *suffix = strrchr(file->d_name, '.');
        if (!suffix || strcmp(suffix, JOURNAL_SUFFIX) != 0)
            continue;
        char *id = text_copy_n(file->d_name, (size_t)(suffix - file->d_name));
        cJSON_AddItemToArray(ids, cJSON_CreateString(id));
        free(id);
    }
    if (files)
        closedir(files);
    free(folder);
}

static struct error *add_id(const struct store_row *row, void *ids) {
    if (strchr(row_text(row, 0), '/'))
        return error_new(ERROR_INVALID, "the table moontail_state_journals has a malformed id");
    cJSON_AddItemToArray(ids, cJSON_CreateString(row_text(row, 0)));
    return NULL;
}

/* `id` is NULL for the state store. */
static struct error *copy_store(const struct transfer *transfer, const char *id, const char *path) {
    struct error *(*migrate)(struct store *) = id ? journal_migrate : state_migrate;
    struct store *file;
    TRY(store_open(path, &file));
    struct store *remote = remote_open(id);
    struct error *error = store_verify(file);
    if (!error)
        error = migrate(file);
    if (!error)
        error = migrate(remote);
    if (!error)
        error = transfer->to_postgres ? store_copy(file, remote) : store_copy(remote, file);
    store_close(remote);
    store_close(file);
    return error;
}

static struct error *copy_journals(const struct transfer *transfer, const cJSON *ids) {
    CONFIG_EACH (id, ids) {
        char *path = journal_path(id->valuestring);
        struct error *error = copy_store(transfer, id->valuestring, path);
        free(path);
        TRY(error_wrap(error, "the journal of %s", id->valuestring));
    }
    return NULL;
}

static struct error *drop_remote_journals(struct store *store, void *data) {
    (void)data;
    TRY(store_run(store, "UPDATE lease SET is_incomplete = true", ""));
    return store_script(store, "PERFORM moontail_state_drop_journals();");
}

static struct error *copy_to_postgres(const struct transfer *transfer, bool is_used) {
    if (access(transfer->state_path, F_OK) != 0)
        return error_new(ERROR_NOT_FOUND, "%s has no state to copy", host_state_dir());
    if (is_used && !transfer->replaces)
        return error_new(ERROR_ALREADY_EXISTS,
                         "state_url has state already; add --replace to discard it");
    TRY(store_transact(transfer->remote, drop_remote_journals, NULL));
    TRY(copy_journals(transfer, transfer->local_ids));
    TRY(copy_store(transfer, NULL, transfer->state_path));
    return store_run(transfer->remote, "UPDATE lease SET is_incomplete = false, namespace = ?", "t",
                     config_text(transfer->manifest, "namespace"));
}

static struct error *fill_directory(const struct transfer *transfer, const char *unfinished) {
    store_erase(transfer->state_path);
    store_erase(unfinished);
    CONFIG_EACH (id, transfer->local_ids) {
        char *path = journal_path(id->valuestring);
        store_erase(path);
        free(path);
    }
    char *folder = text_format("%s/journals", host_state_dir());
    struct error *error = file_make_folders(folder, 0700);
    free(folder);
    TRY(error);
    TRY(copy_journals(transfer, transfer->remote_ids));
    TRY(copy_store(transfer, NULL, unfinished));
    return state_dir_adopt(unfinished, transfer->state_path);
}

static struct error *copy_to_directory(const struct transfer *transfer, bool is_used) {
    if (!is_used)
        return error_new(ERROR_NOT_FOUND, "state_url has no state to copy");
    if (access(transfer->state_path, F_OK) == 0 && !transfer->replaces)
        return error_new(ERROR_ALREADY_EXISTS, "%s has state already; add --replace to discard it",
                         host_state_dir());
    char *unfinished = text_format("%s.part", transfer->state_path);
    struct error *error = fill_directory(transfer, unfinished);
    free(unfinished);
    return error;
}

static struct error *run_transfer(struct transfer *transfer) {
    int64_t is_used = 0;
    TRY(store_each(transfer->remote, row_read_integers, &is_used,
                   "SELECT namespace IS NOT NULL AND NOT is_incomplete FROM lease", ""));
    TRY(store_each(transfer->remote, add_id, transfer->remote_ids, "SELECT id FROM journals", ""));
    list_local_journals(transfer->local_ids);
    TRY(transfer->to_postgres ? copy_to_postgres(transfer, is_used)
                              : copy_to_directory(transfer, is_used));
    int count =
        cJSON_GetArraySize(transfer->to_postgres ? transfer->local_ids : transfer->remote_ids);
    printf("copied the state store and %d journal%s to %s\n", count, count == 1 ? "" : "s",
           transfer->to_postgres ? "state_url" : host_state_dir());
    if (!transfer->to_postgres)
        printf("take state_url out of the manifest to use them\n");
    return NULL;
}

static struct error *copy_state(struct transfer *transfer) {
    if (!config_get(transfer->manifest, "state_url"))
        return usage_error("the manifest has no state_url; add it, for a copy in either direction");
    TRY(state_dir_claim(config_text(transfer->manifest, "state_dir")));
    TRY(election_open(transfer->manifest, CANDIDATE_COPY, NULL));
    transfer->remote = remote_open(NULL);
    transfer->state_path = text_format("%s/state.db", host_state_dir());
    return run_transfer(transfer);
}

int state_copy_main(const struct invocation *call) {
    const char *to = json_get_text(call->params, "to");
    bool to_postgres = !to || strcmp(to, "postgres") == 0;
    if (!to_postgres && strcmp(to, "directory") != 0)
        return command_exit(usage_error("--to is either postgres or directory"));
    cJSON *manifest;
    struct error *error =
        manifest_load(&(struct manifest_request){.path = call->manifest}, &manifest);
    if (error)
        return command_exit(error);
    struct transfer transfer = {.manifest = manifest,
                                .to_postgres = to_postgres,
                                .replaces = json_get_flag(call->params, "replace"),
                                .local_ids = cJSON_CreateArray(),
                                .remote_ids = cJSON_CreateArray()};
    error = copy_state(&transfer);
    store_close(transfer.remote);
    election_close();
    state_dir_release();
    free(transfer.state_path);
    cJSON_Delete(transfer.local_ids);
    cJSON_Delete(transfer.remote_ids);
    cJSON_Delete(manifest);
    return command_exit(error);
}
