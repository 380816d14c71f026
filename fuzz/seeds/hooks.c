// Seeds for the `hooks` target: a few kilobytes in the shape of each TLS stack, since a mutation
// of a real library seldom hits a byte that matters. Define one of OPENSSL, BORINGSSL, AWS_LC and GO.

struct ssl;
typedef int (*method)(struct ssl *, void *, long);
struct ssl {
    method *methods;
    char *record;
    int ready;
};

#define OPAQUE __attribute__((noipa))
#define CHECK(condition, reason) \
    if (!(condition)) return report(16, 0, reason, SOURCE, __LINE__)

OPAQUE static int report(int library, int function, int reason, const char *file, int line) {
    return library + function + reason + *file + line;
}

OPAQUE static void copy(char *to, const char *from, long len) {
    while (len--) *to++ = *from++;
}

#if defined OPENSSL
#define SOURCE "ssl/ssl_lib.c"

OPAQUE static int read_bytes(struct ssl *ssl, char type, char *got, char *to, long len, int peek, long *done) {
    if (!ssl->ready) return report(0, 0, 0, "ssl3_read_bytes", 0);
    for (; len > 0; len -= ssl->ready, to += ssl->ready) copy(to, ssl->record, ssl->ready);
    return *got = type, *done = peek;
}

void *const table[] = {read_bytes};

int SSL_read(struct ssl *ssl, void *to, int len) {
    CHECK(len >= 0, 271);
    if (!ssl->ready) return report(0, 0, 0, "ssl_read_internal", 0);
    return ssl->methods[0](ssl, to, len) > 0 ? ssl->ready : -1;
}

int SSL_write(struct ssl *ssl, void *from, int len) {
    CHECK(len >= 0, 271);
    if (!ssl->ready) return report(0, 0, 0, "ssl_write_internal", 0);
    return ssl->methods[1](ssl, from, len) > 0 ? ssl->ready : -1;
}

void SSL_free(struct ssl *ssl) {
    copy(0, (char *)ssl, (long)&ssl->ready);
    copy((char *)ssl, SOURCE, __LINE__);
}

#elif defined BORINGSSL
#define SOURCE "ssl/ssl_lib.cc"

OPAQUE static int fill(struct ssl *ssl) {
    CHECK(ssl->methods, 226);
    CHECK(ssl->ready, 215);
    return 1;
}

int get(struct ssl *ssl, char *to, int len) {
    CHECK(ssl->record, 66);
    if (fill(ssl) <= 0) return -1;
    copy(to, ssl->record, len);
    return ssl->ready = len;
}

int put(struct ssl *ssl, void *from, int len) {
    CHECK(ssl->record, 66);
    CHECK(ssl->methods, 226);
    CHECK(ssl->ready, 215);
    CHECK(len >= 0, 111);
    return ssl->methods[1](ssl, from, len) > 0 ? ssl->ready : -1;
}

#undef SOURCE
#define SOURCE "ssl/s3_pkt.cc"

static int seal(struct ssl *ssl, int len) {
    CHECK(ssl->ready, 194);
    CHECK(len >= 0, 111);
    return len;
}

void *const table[] = {0, fill, copy, seal};

#elif defined AWS_LC
#define SOURCE "aws-lc/crypto/fipsmodule/cipher/aead.c"

const char user[] = "InappropriateHandshakeMessage";

int seal(struct ssl *context, char *to, long *len, long room, char *nonce, long size, char *from) {
    CHECK(room > size, 103);
    CHECK(to != nonce, 115);
    CHECK(*len < 1 << 30, 117);
    return context->methods[0](context, from, size) > 0;
}

int unseal(struct ssl *context, char *to, long *len, long room, char *nonce) {
    CHECK(room > *len, 103);
    CHECK(to != nonce, 115);
    CHECK(context->methods[1](context, to, room), 101);
    return 1;
}

int start(struct ssl *context, long size) {
    CHECK(size == 32, 120);
    return context->ready = 1;
}

void end(struct ssl *context) {
    context->methods[2](context, 0, 0);
    context->methods = 0;
}

#elif defined GO
__asm__(
    ".text\n"
    "t0: ret\n"
    "t1: cmp 16(%r14), %rsp; jbe 1f; push %rbp; mov %rax, %rbp; mov %rbx, %rax; call t0; pop %rbp; ret\n"
    "1: call t0; jmp t1\n"
    "t2: cmp 16(%r14), %rsp; jbe 1f; push %rbp; call t0; pop %rbp; ret\n"
    "1: call t0; jmp t2\n"
    "t3: cmp 16(%r14), %rsp; jbe 1f; push %rbp; pop %rbp; ret\n"
    "1: call t0; jmp t3\n"
    "t4:\n"
    ".section .gopclntab, \"a\"\n"
    "header: .long 0xfffffff1; .byte 0, 0, 1, 8\n"
    ".quad 4, 0, 0, names - header, entries - header, 0, 0, entries - header\n"
    "names: .byte 0\n"
    "n0: .asciz \"runtime.memmove\"\n"
    "n1: .asciz \"crypto/tls.(*Conn).Read\"\n"
    "n2: .asciz \"crypto/tls.(*Conn).writeRecordLocked\"\n"
    "n3: .asciz \"crypto/tls.(*Conn).Close\"\n"
    "entries: .long 0, 40, t1 - t0, 48, t2 - t0, 56, t3 - t0, 64, t4 - t0, 0\n"
    ".long 0, n0 - names, 0, n1 - names, 0, n2 - names, 0, n3 - names\n"
    ".data; .balign 8\n"
    ".quad header, names; .fill 18, 8, 0; .quad t0, t4, t0\n");
#endif
