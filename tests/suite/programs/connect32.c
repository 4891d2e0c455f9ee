/* Connects to port 7000 of an address. The C library would make the socket through socketcall. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(7000)};
    if (count != 2 || inet_pton(AF_INET, arguments[1], &to.sin_addr) != 1)
        return 2;
    int stream = syscall(SYS_socket, AF_INET, SOCK_STREAM, 0);
    int failed = stream < 0 || connect(stream, (struct sockaddr *)&to, sizeof to) != 0;
    puts(failed ? strerror(errno) : "connected");
    return failed;
}
