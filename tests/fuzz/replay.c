/* Runs a target on files, with no libFuzzer: PROGRAM TARGET FILE... */
#include <fcntl.h>
#include <signal.h>

#include "tests/fuzz/fuzz.h"
#include "util/file.h"

static const char *current = "";

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): theirs, if linked */
void __sanitizer_set_death_callback(void (*callback)(void)) __attribute__((weak));

static void tell_input(void)
{
    fd_write(STDERR_FILENO, fuzz_messages()->data, fuzz_messages()->size, NULL);
    fd_write(STDERR_FILENO, "The input was ", 14, NULL);
    fd_write(STDERR_FILENO, current, strlen(current), NULL);
    fd_write(STDERR_FILENO, "\n", 1, NULL);
}

static void name_input(int number)
{
    tell_input();
    raise(number);
}

int main(int argc, char **argv)
{
    const struct target *target = fuzz_begin(argc > 1 ? argv[1] : "");
    if (argc < 3)
        fuzz_fail("the target '%s' was given no input", target->name);
    struct sigaction once = {.sa_handler = name_input, .sa_flags = SA_RESETHAND};
    sigaction(SIGABRT, &once, NULL);
    sigaction(SIGALRM, &once, NULL);
    if (__sanitizer_set_death_callback)
        __sanitizer_set_death_callback(tell_input);
    for (int i = 2; i < argc; i++) {
        AUTO_BUFFER struct buffer input = {0};
        current = argv[i];
        expect(file_read(AT_FDCWD, current, (size_t)16 << 20, &input) == 0);
        alarm(PATIENCE_S);
        fuzz_run(target, input.data, input.size);
    }
    printf("%s: replayed %d inputs\n", target->name, argc - 2);
    return EXIT_SUCCESS;
}
