/* Arithmetic on counts, with the operators of perf's metrics; docs/reference/sets.md lists them.
 * The name `seconds` is the length of the stretch. NaN stands for unknown, and is also what a
 * division by zero gives. An unknown operand makes the result unknown, unless it is in the branch
 * of a conditional that is not taken. */
#pragma once

#include "util/buffer.h"
#include "util/error.h"

#define FORMULA_STEPS_MAX 4096
#define FORMULA_NAME_MAX 255

struct formula {
    size_t n;
    struct formula_step { /* in postfix order */
        enum formula_op {
            STEP_NUMBER,
            STEP_INPUT,
            STEP_SECONDS,
            STEP_RECALL, /* copies the value that lies `input` places below the top */
            STEP_NEGATE,
            STEP_WHOLE_NODE, /* changes nothing, but see `whole_node` */
            STEP_ADD,
            STEP_SUBTRACT,
            STEP_MULTIPLY,
            STEP_DIVIDE,
            STEP_REMAINDER,
            STEP_LESS,
            STEP_GREATER,
            STEP_AND,
            STEP_XOR,
            STEP_OR,
            STEP_MIN,
            STEP_MAX,
            STEP_LET, /* drops a named value from under the result */
            STEP_IF,  /* after the value if true, the condition, and the value if false */
        } op;
        unsigned input;
        double number;
    } * steps;
    bool uses_time;
    bool
        whole_node; /* it is true of the counts of one whole node, and of no part or sum of those */
};

#define FORMULA_FOREACH_INPUT(step, formula)                 \
    for (struct formula_step * (step) = (formula)->steps;    \
         (step) < (formula)->steps + (formula)->n; (step)++) \
        if ((step)->op == STEP_INPUT)

/* Says what a name stands for, by pointing to a formula that lasts until the next call. */
typedef int formula_resolver(const char *name, void *context, const struct formula **meaning,
                             struct error *error);

int formula_parse(const char *text, formula_resolver *resolve, void *context,
                  struct formula *formula, struct error *error);
/* The same for a MetricExpr of perf's. A dash is a minus unless it has a backslash, and names come
 * to the resolver without their backslashes: "cpu@a,b=1@", "#smt_on", "has_event(a)". What is
 * constant is worked out, and a branch that can never be taken is dropped. */
int formula_parse_perf(const char *text, formula_resolver *resolve, void *context,
                       struct formula *formula, struct error *error);
/* Appends a formula that has no `let`, as formula_parse() takes it. `names` are its inputs'. */
void formula_write(const struct formula *formula, const char *const *names, struct buffer *out);
int formula_copy(const struct formula *formula, struct formula *copy);
void formula_free(struct formula *formula);
bool formula_equal(const struct formula *a, const struct formula *b);
/* Whether a formula could refer to that name. */
bool formula_is_name(const char *text);

double formula_evaluate(const struct formula *formula, const double *inputs, double seconds);
