#include "data/postgres/encoding.h"

#include <errno.h>
#include <stdio.h>

/* Where iconv's name differs from Postgres's. */
static const char *const names[][2] = {
    {"EUC_CN", "EUC-CN"},         {"EUC_JP", "EUC-JP-MS"},      {"EUC_JIS_2004", "EUC-JISX0213"},
    {"EUC_KR", "EUC-KR"},         {"EUC_TW", "EUC-TW"},         {"ISO_8859_5", "ISO-8859-5"},
    {"ISO_8859_6", "ISO-8859-6"}, {"ISO_8859_7", "ISO-8859-7"}, {"ISO_8859_8", "ISO-8859-8"},
    {"KOI8R", "KOI8-R"},          {"KOI8U", "KOI8-U"},
};

static bool is_open(iconv_t converter) {
    return (intptr_t)converter != -1;
}

struct error *pg_encoding_open(struct pg_encoding *encoding, const char *name) {
    if (strcmp(name, "UTF8") == 0 || strcmp(name, "SQL_ASCII") == 0)
        return NULL;
    char code_page[16];
    const char *known = name;
    if (strncmp(name, "WIN", 3) == 0) {
        snprintf(code_page, sizeof code_page, "CP%s", name + 3);
        known = code_page;
    }
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i][0]) == 0)
            known = names[i][1];
    encoding->converts = true;
    encoding->to_utf8 = iconv_open("UTF-8", known);
    encoding->from_utf8 = iconv_open(known, "UTF-8");
    if (is_open(encoding->to_utf8) && is_open(encoding->from_utf8))
        return NULL;
    pg_encoding_close(encoding);
    return error_new(ERROR_INVALID, "this system cannot convert the database's encoding, %s", name);
}

void pg_encoding_close(struct pg_encoding *encoding) {
    if (encoding->converts && is_open(encoding->to_utf8))
        iconv_close(encoding->to_utf8);
    if (encoding->converts && is_open(encoding->from_utf8))
        iconv_close(encoding->from_utf8);
    buffer_free(&encoding->scratch);
    encoding->converts = false;
}

static bool is_ascii(struct slice text) {
    unsigned char all = 0;
    for (size_t i = 0; i < text.size; i++)
        all |= (unsigned char)text.data[i];
    return all < 0x80;
}

/* Converts as much as it can, and returns the rest. */
static struct slice convert(iconv_t converter, struct slice text, struct buffer *out) {
    char *in = (char *)text.data;
    for (bool flushed = false; !flushed;) {
        size_t room = text.size + 16;
        char *at = buffer_reserve(out, room);
        flushed = iconv(converter, &in, &text.size, &at, &room) != (size_t)-1 || errno != E2BIG;
        /* Some converters hold a letter back, in case an accent follows. */
        flushed = flushed && iconv(converter, NULL, NULL, &at, &room) != (size_t)-1;
        out->size = (size_t)(at - out->data);
    }
    return (struct slice){in, text.size};
}

struct slice pg_to_utf8(struct pg_encoding *encoding, struct slice text) {
    if (!encoding->converts || is_ascii(text))
        return text;
    struct buffer *out = &encoding->scratch;
    buffer_clear(out);
    while ((text = convert(encoding->to_utf8, text, out)).size) {
        buffer_put_byte(out, *text.data++);
        text.size--;
    }
    buffer_text(out);
    return buffer_slice(out);
}

struct error *pg_from_utf8(struct pg_encoding *encoding, struct slice text, struct buffer *out) {
    if (!encoding->converts)
        buffer_put(out, text.data, text.size);
    else if (convert(encoding->from_utf8, text, out).size)
        return error_new(ERROR_INVALID, "the text is not UTF-8, or has a character that the "
                                        "database's encoding lacks");
    return NULL;
}
