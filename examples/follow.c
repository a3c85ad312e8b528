/* Prints three samples of its parent process, as hpcctl watch -f json would.
 *
 *     cc follow.c $(pkg-config --cflags --libs libhpcd) -o follow
 */
#include <hpcd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void)
{
    const char *options = "{\"events\": \"task-clock\", \"interval_ns\": 20000000, \"samples\": 3}";
    struct hpcd_client *client = NULL;
    int r = hpcd_connect(NULL, 0, &client);
    if (r >= 0)
        r = hpcd_register_pid(client, getppid(), options, NULL);

    char *record;
    for (int ended = 0; r >= 0 && !ended && (r = hpcd_next_record(client, -1, &record)) > 0;) {
        puts(record);
        ended = strstr(record, "{\"type\":\"summary\"") == record;
        free(record);
    }
    if (r < 0)
        fprintf(stderr, "%s\n", hpcd_last_error());
    hpcd_disconnect(client);
    return r < 0;
}
