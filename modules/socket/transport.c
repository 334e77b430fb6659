#include "modules/socket/transport.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>
#include <uv.h>

enum { READ_SIZE = 64 << 10 };

/* Parsing the system's authorities takes tens of milliseconds, so it is done once. */
static SSL_CTX *context;

static const char *tls_reason(void) {
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "no reason given";
}

static STACK_OF(X509_INFO) * read_pem(const char *text) {
    BIO *bio = BIO_new_mem_buf(text, -1);
    STACK_OF(X509_INFO) *items = PEM_X509_INFO_read_bio(bio, NULL, NULL, "");
    BIO_free(bio);
    return items;
}

static bool trust(SSL *tls, const char *text) {
    STACK_OF(X509_INFO) *items = read_pem(text);
    X509_STORE *store = X509_STORE_new();
    bool ok = sk_X509_INFO_num(items) > 0;
    for (int i = 0; ok && i < sk_X509_INFO_num(items); i++)
        ok = X509_STORE_add_cert(store, sk_X509_INFO_value(items, i)->x509);
    SSL_set0_verify_cert_store(tls, store);
    sk_X509_INFO_pop_free(items, X509_INFO_free);
    return ok;
}

static bool identify(SSL *tls, const char *certificate, const char *key_text) {
    STACK_OF(X509_INFO) *items = read_pem(certificate);
    bool ok = sk_X509_INFO_num(items) > 0;
    for (int i = 0; ok && i < sk_X509_INFO_num(items); i++) {
        X509 *item = sk_X509_INFO_value(items, i)->x509;
        ok = item && (i == 0 ? SSL_use_certificate(tls, item) : SSL_add1_chain_cert(tls, item));
    }
    sk_X509_INFO_pop_free(items, X509_INFO_free);
    /* The empty passphrase keeps OpenSSL from asking for one on the terminal. */
    BIO *bio = BIO_new_mem_buf(key_text, -1);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(bio, NULL, NULL, "");
    ok = ok && key && SSL_use_PrivateKey(tls, key) && SSL_check_private_key(tls);
    EVP_PKEY_free(key);
    BIO_free(bio);
    return ok;
}

static bool expect_name(SSL *tls, const char *name) {
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name))
        return true;
    return *name && SSL_set1_host(tls, name) && SSL_set_tlsext_host_name(tls, name);
}

struct error *transport_begin_tls(struct transport *transport, const struct tls_options *options) {
    if (!context && (context = SSL_CTX_new(TLS_client_method()))) {
        SSL_CTX_set_default_verify_paths(context);
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
        SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    }
    SSL *tls = transport->tls = SSL_new(context);
    if (!tls || !SSL_set_fd(tls, transport->fd))
        return error_new(ERROR_INTERNAL, "cannot start TLS: %s", tls_reason());
    SSL_set_verify(tls, options->verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    if (!expect_name(tls, options->server_name))
        return error_new(ERROR_INVALID, "`server_name` is not a host's name");
    if (options->ca && !trust(tls, options->ca))
        return error_new(ERROR_INVALID, "`ca` must be certificates in PEM");
    if ((options->certificate || options->key) &&
        !(options->certificate && options->key &&
          identify(tls, options->certificate, options->key)))
        return error_new(ERROR_INVALID,
                         "`certificate` and `key` must be a pair in PEM, with no passphrase");
    return NULL;
}

static struct error *closed(void) {
    return error_with_code(error_new(ERROR_UNAVAILABLE, "the other side closed it"), "CLOSED");
}

static struct error *plain_outcome(ssize_t result, int wanted, int *blocked) {
    if (result >= 0)
        return result ? NULL : closed();
    if (errno != EAGAIN && errno != EINTR)
        return error_new(ERROR_UNAVAILABLE, "%s", strerror(errno));
    *blocked = wanted;
    return NULL;
}

static struct error *tls_outcome(SSL *tls, int result, int *blocked) {
    switch (SSL_get_error(tls, result)) {
    case SSL_ERROR_NONE:
        return NULL;
    case SSL_ERROR_WANT_READ:
        *blocked = UV_READABLE;
        return NULL;
    case SSL_ERROR_WANT_WRITE:
        *blocked = UV_WRITABLE;
        return NULL;
    case SSL_ERROR_ZERO_RETURN:
        return closed();
    case SSL_ERROR_SYSCALL:
        return error_new(ERROR_UNAVAILABLE, "%s", strerror(errno));
    default:
        if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED)
            return error_new(ERROR_UNAVAILABLE, "its certificate is not trusted: %s",
                             X509_verify_cert_error_string(SSL_get_verify_result(tls)));
        return error_new(ERROR_UNAVAILABLE, "TLS: %s", tls_reason());
    }
}

/* SSL_get_error consults the thread's queue of errors, so each call starts with an empty one. */

struct error *transport_handshake(struct transport *transport, int *blocked) {
    ERR_clear_error();
    return tls_outcome(transport->tls, SSL_connect(transport->tls), blocked);
}

struct error *transport_read(struct transport *transport, struct buffer *input, int *blocked) {
    char *room = buffer_reserve(input, READ_SIZE);
    if (!transport->tls) {
        ssize_t count = read(transport->fd, room, READ_SIZE);
        input->size += count > 0 ? (size_t)count : 0;
        return plain_outcome(count, UV_READABLE, blocked);
    }
    size_t count = 0;
    ERR_clear_error();
    int result = SSL_read_ex(transport->tls, room, READ_SIZE, &count);
    input->size += count;
    return tls_outcome(transport->tls, result, blocked);
}

struct error *transport_write(struct transport *transport, struct slice *output, int *blocked) {
    size_t count = 0;
    struct error *error;
    if (transport->tls) {
        ERR_clear_error();
        int result = SSL_write_ex(transport->tls, output->data, output->size, &count);
        error = tls_outcome(transport->tls, result, blocked);
    } else {
        ssize_t result = write(transport->fd, output->data, output->size);
        count = result > 0 ? (size_t)result : 0;
        error = plain_outcome(result, UV_WRITABLE, blocked);
    }
    *output = (struct slice){output->data + count, output->size - count};
    return error;
}

void transport_close(struct transport *transport) {
    if (transport->tls && SSL_is_init_finished(transport->tls))
        SSL_shutdown(transport->tls);
    SSL_free(transport->tls);
    ERR_clear_error();
    close(transport->fd);
    *transport = (struct transport){.fd = -1};
}

void transports_shutdown(void) {
    SSL_CTX_free(context);
    context = NULL;
}
