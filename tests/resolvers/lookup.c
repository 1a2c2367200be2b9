/* Prints a name's addresses: through the C library that it is linked with or, if C_ARES is defined, through c-ares. */

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

static void print(const struct sockaddr *address, socklen_t length) {
    char text[INET6_ADDRSTRLEN];
    if (getnameinfo(address, length, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0) puts(text);
}

#ifdef C_ARES
#include <ares.h>

static void print_all(void *unused, int status, int timeouts, struct ares_addrinfo *found) {
    if (status != ARES_SUCCESS) return;
    for (struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next) print(node->ai_addr, node->ai_addrlen);
}

static void look_up(const char *name) {
    ares_channel channel;
    if (ares_init(&channel) != ARES_SUCCESS) return;
    ares_getaddrinfo(channel, name, NULL, &(struct ares_addrinfo_hints){.ai_family = AF_UNSPEC}, print_all, NULL);
    for (;;) {
        fd_set readers, writers;
        struct timeval timeout;
        FD_ZERO(&readers);
        FD_ZERO(&writers);
        int count = ares_fds(channel, &readers, &writers);
        if (count == 0) return;
        select(count, &readers, &writers, NULL, ares_timeout(channel, NULL, &timeout));
        ares_process(channel, &readers, &writers);
    }
}
#else
static void look_up(const char *name) {
    struct addrinfo *found;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0) return;
    for (; found; found = found->ai_next) print(found->ai_addr, found->ai_addrlen);
}
#endif

int main(int count, char **names) {
    for (int n = 1; n < count; n++) look_up(names[n]);
    return 0;
}
