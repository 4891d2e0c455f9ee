/* Connects to NAME PORT through the C library's resolver, and prints the echo of one line. */
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    char echo[16] = "";
    if (argc != 3 || getaddrinfo(argv[1], argv[2], &hints, &found) != 0)
        return 1;
    int stream = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(stream, found->ai_addr, found->ai_addrlen) != 0)
        return 2;
    if (write(stream, "knock\n", 6) != 6 || read(stream, echo, sizeof echo - 1) <= 0)
        return 3;
    fputs(echo, stdout);
    return 0;
}
