// Makes chat calls through OpenSSL in each way that its API allows, and checks that the mock echoed each prompt.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const char *model = "gpt-4o";
static int calls = 1, threads = 1, prompt_size = 64, piece = 1 << 30;
static int ex, retry, partial, peek, reconnect, clear, abandon, stepwise, sandbox;
static int checksum, copy_code, again, timeout_ms;

static const struct option OPTIONS[] = {
    {"model", required_argument, NULL, 'm'},
    {"calls", required_argument, NULL, 'c'},   // on each thread
    {"threads", required_argument, NULL, 't'},
    {"size", required_argument, NULL, 's'},    // of the prompt
    {"piece", required_argument, NULL, 'p'},   // the most bytes in one read or write
    {"ex", no_argument, &ex, 1},               // SSL_read_ex and SSL_write_ex
    {"retry", no_argument, &retry, 1},         // the socket seems full at every third record
    {"partial", no_argument, &partial, 1},     // a write may return after one record
    {"peek", no_argument, &peek, 1},           // before each read
    {"reconnect", no_argument, &reconnect, 1}, // for each call
    {"clear", no_argument, &clear, 1},         // by SSL_clear, not SSL_free
    {"abandon", no_argument, &abandon, 1},     // each connection ends in the middle of a request
    {"stepwise", no_argument, &stepwise, 1},   // each call, and the exit, waits for a line of input
    {"sandbox", no_argument, &sandbox, 1},     // under a default-deny seccomp filter
    {"checksum", no_argument, &checksum, 1},   // libssl's code must equal its file's before the first connection
    {"copy-code", no_argument, &copy_code, 1}, // it runs a copy of libssl's code, as one in huge pages is
    {"again", no_argument, &again, 1},         // in the end it executes itself, for one more round
    {"timeout", required_argument, NULL, 'w'}, // milliseconds for each read and write on the socket
    {0},
};

static SSL_CTX *context;
static struct sockaddr_in server = {.sin_family = AF_INET};
// Reported, so that a test knows that its case came about.
static _Atomic int short_writes, retried_writes, reused_objects;
static _Atomic long longest_handshake_us;

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Does to libssl's code what a FIPS self-test does, or a move to huge pages.
static int handle_own_code(struct dl_phdr_info *library, size_t, void *) {
    for (int index = 0; strstr(library->dlpi_name, "libssl") && index < library->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[index];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        void *code = (void *)(library->dlpi_addr + segment->p_vaddr);
        size_t size = segment->p_filesz;
        void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        int file = open(library->dlpi_name, O_RDONLY);
        if (pread(file, copy, size, segment->p_offset) != (ssize_t)size || close(file)) err(1, "pread");
        if (checksum && memcmp(copy, code, size)) errx(1, "the self-test failed");
        if (!copy_code) continue;
        memcpy(copy, code, size);
        mprotect(copy, size, PROT_READ | PROT_EXEC);
        if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code) != code) err(1, "mremap");
    }
    return 0;
}

static long refuse_some_writes(BIO *bio, int operation, const char *, size_t, int, long, int result, size_t *) {
    static _Atomic int writes;
    if (operation != BIO_CB_WRITE || ++writes % 3) return result;
    BIO_set_retry_write(bio);
    return -1;
}

static size_t transfer(SSL *ssl, char *bytes, size_t size, int writing) {
    if (size > (size_t)piece) size = piece;
    for (;;) {
        size_t count = 0;
        if (peek && !writing) SSL_peek(ssl, bytes, size);
        int result = writing ? (ex ? SSL_write_ex(ssl, bytes, size, &count) : SSL_write(ssl, bytes, size))
                             : (ex ? SSL_read_ex(ssl, bytes, size, &count) : SSL_read(ssl, bytes, size));
        if (result > 0) {
            if (!ex) count = result;
            short_writes += writing && count < size;
            return count;
        }
        if (SSL_get_error(ssl, result) != SSL_ERROR_WANT_WRITE) errx(1, "TLS error");
        retried_writes++;
    }
}

static void send_all(SSL *ssl, char *bytes) {
    for (size_t sent = 0, size = strlen(bytes); sent < size;) sent += transfer(ssl, bytes + sent, size - sent, 1);
}

// Ends the connection of `old`, if any, and makes another.
static SSL *connect_anew(SSL *old) {
    if (!old && (checksum || copy_code)) dl_iterate_phdr(handle_own_code, NULL);
    uintptr_t old_address = (uintptr_t)old;
    if (old) {
        if (abandon) send_all(old, "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: 999");
        SSL_shutdown(old);
        close(SSL_get_fd(old));
        if (clear) SSL_clear(old);
        else SSL_free(old);
    }
    SSL *ssl = old && clear ? old : SSL_new(context);
    reused_objects += (uintptr_t)ssl == old_address;

    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (connect(fd, (struct sockaddr *)&server, sizeof server)) err(1, "connect");
    SSL_set_fd(ssl, fd);
    long started = now_us();
    if (SSL_connect(ssl) != 1) errx(1, "handshake");
    if (now_us() - started > longest_handshake_us) longest_handshake_us = now_us() - started;
    if (retry) BIO_set_callback_ex(SSL_get_wbio(ssl), refuse_some_writes);
    return ssl;
}

static void call(SSL *ssl, unsigned *seed) {
    char *prompt = calloc(prompt_size + 1, 1), *body, *request;
    for (int at = 0; at < prompt_size; at++) prompt[at] = at % 8 == 3 ? ' ' : 'a' + rand_r(seed) % 26;
    int size = asprintf(&body, "{\"messages\":[{\"role\":\"user\",\"content\":\"%s\"}],\"model\":\"%s\"}", prompt, model);
    const char *format = "POST /v1/chat/completions HTTP/1.1\r\nhost: api.openai.com\r\n"
                         "content-type: application/json\r\ncontent-length: %d\r\n\r\n%s";
    if (size < 0 || asprintf(&request, format, size, body) < 0) err(1, "asprintf");
    send_all(ssl, request);

    size_t room = prompt_size + 4096, received = 0, total = room;
    char *response = calloc(room + 1, 1);
    while (received < total) {
        received += transfer(ssl, response + received, room - received, 0);
        char *end = total == room ? memmem(response, received, "\r\n\r\n", 4) : NULL;
        if (end) total = end + 4 - response + atol(strstr(response, "content-length:") + 15);
    }
    if (!strstr(response, prompt)) errx(1, "the answer is not the prompt");
    free(prompt), free(body), free(request), free(response);
}

static int await_line(void) {
    int byte;
    while ((byte = getchar()) != '\n' && byte != EOF) continue;
    return byte != EOF;
}

static void *converse(void *number) {
    unsigned seed = (uintptr_t)number;
    SSL *ssl = NULL;
    for (int done = 1; done <= calls && (!stepwise || await_line()); done++) {
        if (!ssl || reconnect) ssl = connect_anew(ssl);
        call(ssl, &seed);
        if (stepwise) dprintf(STDOUT_FILENO, "answer %d.\n", done);
    }
    return NULL;
}

// Any other system call kills the process, such as the one that a return probe makes on some kernels.
static void enter_sandbox(void) {
#define ALLOW(name) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read), ALLOW(write), ALLOW(close), ALLOW(socket), ALLOW(connect), ALLOW(setsockopt), ALLOW(brk),
        ALLOW(mmap), ALLOW(munmap), ALLOW(futex), ALLOW(getpid), ALLOW(getrandom), ALLOW(newfstatat), ALLOW(fstat),
        ALLOW(lseek), ALLOW(sysinfo), ALLOW(clock_gettime), ALLOW(gettimeofday), ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) err(1, "seccomp");
}

int main(int argc, char **argv) {
    for (int option; (option = getopt_long(argc, argv, "", OPTIONS, NULL)) != -1;) {
        if (option == '?') return 2;
        if (option == 'm') model = optarg;
        if (option == 'c') calls = atoi(optarg);
        if (option == 't') threads = atoi(optarg);
        if (option == 's') prompt_size = atoi(optarg);
        if (option == 'w') timeout_ms = atoi(optarg);
        if (option == 'p') piece = atoi(optarg);
    }
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    server.sin_port = htons(atoi(strrchr(getenv("MOCK_URL"), ':') + 1));
    context = SSL_CTX_new(TLS_client_method());
    if (partial) SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    if (sandbox) enter_sandbox();
    if (stepwise) dprintf(STDOUT_FILENO, "ready.\n");

    pthread_t others[threads];
    for (int index = 1; index < threads; index++) pthread_create(&others[index], NULL, converse, (void *)(uintptr_t)index);
    converse(NULL);
    for (int index = 1; index < threads; index++) pthread_join(others[index], NULL);
    if (stepwise) await_line();
    // `--again` is the last argument.
    argv[argc - 1] = NULL;
    if (again) execv("/proc/self/exe", argv);
    printf("{\"short_writes\":%d,\"retried_writes\":%d,\"reused_objects\":%d,\"longest_handshake_us\":%ld}\n",
           short_writes, retried_writes, reused_objects, longest_handshake_us);
}
