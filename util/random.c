#include "util/random.h"

#include <linux/random.h> /* for GRND_INSECURE, which glibc has only from 2.32 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

void random_name(char *name, size_t length)
{
    static const char alphabet[] = "0123456789abcdefghjkmnpqrstvwxyz";
    unsigned char bytes[RANDOM_NAME_MAX];
    /* With that flag and so few bytes, it fails only where a filter forbids the call. */
    if (getrandom(bytes, length, GRND_INSECURE) != (ssize_t)length) {
        perror("hpcd needs the system call getrandom, of Linux 5.6 or later");
        abort();
    }
    for (size_t i = 0; i < length; i++)
        name[i] = alphabet[bytes[i] % 32];
}
