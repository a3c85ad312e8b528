/* tests/library/caller makes the calls of libhpcd that its arguments name, and prints a line of
 * JSON for each that has something to say. See the tables of steps. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct step {
    const char *name;
    int n_arguments;
    void (*run)(char **arguments);
};

/* Each ends with a row that has no name. */
extern const struct step counter_steps[], control_steps[];

/* A new thread starts with its parent's. */
extern __thread struct hpcd_counters *counters;

long number(const char *text);
/* Takes the object. */
void say(json_t *object);
/* Says why, if `r` is negative. */
bool succeeded(int r);
/* Ends the program if a call that is not under test has failed. */
void must(bool condition, const char *what);
