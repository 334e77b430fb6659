#include <malloc.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>

#include "runtime/commands/command_line.h"
#include "runtime/store/wal_guard.h"

static void raise_open_files_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int main(int count, char **words) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A file at its size limit fails a write, as a full disk does. */
    mallopt(M_ARENA_MAX, 2);  /* An arena for each thread would keep that thread's peak. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0); /* It takes a mutex for each allocation. */
    wal_guard_install();
    raise_open_files_limit();
    return command_line_run(count > 0 ? words + 1 : words);
}
