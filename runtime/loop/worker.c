#include "runtime/loop/worker.h"

#include <pthread.h>
#include <signal.h>

#include "runtime/log/log.h"

struct worker {
    const char *name;
    pthread_t thread;
    bool started;
    struct post exited;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list jobs;
    bool closing;
};

static struct job *next_job(struct worker *worker) {
    pthread_mutex_lock(&worker->lock);
    while (list_empty(&worker->jobs) && !worker->closing)
        pthread_cond_wait(&worker->changed, &worker->lock);
    struct list *link = list_pop(&worker->jobs);
    pthread_mutex_unlock(&worker->lock);
    return link ? CONTAINER_OF(link, struct job, link) : NULL;
}

void worker_prepare_thread(const char *name) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_setname_np(pthread_self(), name);
}

static void *run_thread(void *data) {
    struct worker *worker = data;
    worker_prepare_thread(worker->name);
    for (struct job *job; (job = next_job(worker));) {
        job->work(job);
        loop_post(&job->post);
    }
    loop_post(&worker->exited);
    return NULL;
}

static void on_job_done(struct post *post) {
    struct job *job = CONTAINER_OF(post, struct job, post);
    job->done(job);
}

static void on_exited(struct post *post) {
    struct worker *worker = CONTAINER_OF(post, struct worker, exited);
    if (worker->started) {
        pthread_join(worker->thread, NULL);
        loop_release();
    }
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

struct worker *worker_create(const char *name) {
    struct worker *worker = memory_alloc(sizeof *worker);
    worker->name = name;
    worker->exited.run = on_exited;
    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->changed, NULL);
    return worker;
}

static void start_thread(struct worker *worker) {
    if (pthread_create(&worker->thread, NULL, run_thread, worker) != 0) {
        log_error(NULL, "cannot start the %s thread", worker->name);
        abort();
    }
    worker->started = true;
    loop_hold();
}

void worker_submit(struct worker *worker, struct job *job) {
    job->post = (struct post){.run = on_job_done};
    pthread_mutex_lock(&worker->lock);
    list_append(&worker->jobs, &job->link);
    pthread_mutex_unlock(&worker->lock);
    if (worker->started)
        pthread_cond_signal(&worker->changed);
    else
        start_thread(worker);
}

void worker_destroy(struct worker *worker) {
    if (!worker)
        return;
    if (!worker->started) {
        on_exited(&worker->exited);
        return;
    }
    pthread_mutex_lock(&worker->lock);
    worker->closing = true;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}
