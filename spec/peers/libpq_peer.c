/* The least that a reader of pgoutput can do: libpq, with no storage and no pacing.
 *
 *   libpq_peer URL SLOT PUBLICATION COUNT [latency]
 *
 * Reports as spec/bench/measure.lua describes, and then waits to be killed. It understands only
 * inserts, whose first column is the id and whose last is the note. */
#include <libpq-fe.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { XLOG_HEADER = 25, INSERT_HEADER = 6 };

static long long now_micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static uint32_t read_number(const char **at, int bytes) {
    uint32_t number = 0;
    while (bytes--)
        number = number << 8 | (uint8_t) * (*at)++;
    return number;
}

/* Returns the id. */
static long long read_row(const char *at, uint32_t *note_length) {
    long long id = 0;
    uint32_t columns = read_number(&at, 2);
    for (uint32_t column = 0; column < columns; column++) {
        *note_length = *at++ == 't' ? read_number(&at, 4) : 0;
        if (column == 0)
            id = strtoll(at, NULL, 10); /* the next column's kind is a letter */
        at += *note_length;
    }
    return id;
}

static PGconn *start_replication(const char *url, const char *slot, const char *publication) {
    const char *keys[] = {"dbname", "replication", NULL}, *values[] = {url, "database", NULL};
    PGconn *connection = PQconnectdbParams(keys, values, 1);
    char command[256];
    snprintf(command, sizeof command,
             "START_REPLICATION SLOT %s LOGICAL 0/0 (proto_version '1', publication_names '%s')",
             slot, publication);
    PQclear(PQexec(connection, command));
    return connection;
}

int main(int argc, char **argv) {
    if (argc < 5)
        return 2;
    PGconn *connection = start_replication(argv[1], argv[2], argv[3]);
    long long wanted = atoll(argv[4]), count = 0, checksum = 0;
    while (count < wanted) {
        char *message;
        if (PQgetCopyData(connection, &message, 0) < 0) {
            fputs(PQerrorMessage(connection), stderr);
            return 1;
        }
        if (message[0] == 'w' && message[XLOG_HEADER] == 'I') {
            uint32_t note_length = 0;
            long long id = read_row(message + XLOG_HEADER + INSERT_HEADER, &note_length);
            count += id > 0;
            checksum += id + note_length;
            if (argc > 5 && id > 0)
                printf("latency %lld\n", now_micros() - id);
        }
        PQfreemem(message);
    }
    printf("done %lld %lld\n", count, checksum);
    fflush(stdout);
    pause();
}
