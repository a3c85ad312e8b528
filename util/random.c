#include "util/random.h"

#include <linux/random.h> /* for GRND_INSECURE, which glibc has only from 2.32 */
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "util/clock.h"

void random_name(char *name, size_t length)
{
    static const char alphabet[] = "0123456789abcdefghjkmnpqrstvwxyz";
    unsigned char bytes[RANDOM_NAME_MAX];
    uint64_t fallback = 0; /* for where getrandom() is shut off */
    if (getrandom(bytes, length, GRND_INSECURE) != (ssize_t)length) {
        memset(bytes, getpid(), length);
        fallback = wall_ns();
    }
    for (size_t i = 0; i < length; i++, fallback >>= 5)
        name[i] = alphabet[(bytes[i] ^ fallback) % 32];
}
