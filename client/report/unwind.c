#include "client/report/unwind.h"

#define DEPTH_MAX 1024
#define WORD 8

struct walk {
    struct address_space *space;
    struct mapping *mappings;
    const struct stack_copy *copy;
    uint64_t registers[REGISTERS]; /* of the frame that it has come to; 0 for one that is unknown */
};

static uint64_t load(const struct walk *walk, uint64_t address)
{
    uint64_t at = address - walk->copy->registers[REGISTER_SP];
    return at % WORD == 0 && at / WORD < walk->copy->n_words ? walk->copy->words[at / WORD] : 0;
}

static uint64_t fetch(const struct walk *walk, struct location where, uint64_t cfa)
{
    uint64_t base = where.base < REGISTERS ? walk->registers[where.base] : cfa;
    if (base == 0 || (where.kind != LOCATION_SUM && where.kind != LOCATION_MEMORY))
        return 0;
    uint64_t sum = base + (uint64_t)(int64_t)where.offset;
    return where.kind == LOCATION_SUM ? sum : load(walk, sum);
}

static bool is_code(const struct walk *walk, uint64_t return_address)
{
    return address_space_is_code(walk->mappings, (return_address & ~ADDRESS_SIGNATURE) - 1);
}

/* Code with no description is taken to keep a frame pointer. Python 3.12's trampolines keep none
 * on x86-64, and only one word lies between them and their return address. On arm64 the stubs that
 * lead to libraries have no description, and leave the return address in its register. */
static struct frame_rule guess_rule(const struct walk *walk, bool anonymous, bool innermost)
{
    uint64_t sp = walk->registers[REGISTER_SP];
    struct frame_rule rule = {.kind = FRAME_CALLED};
    rule.cfa = (struct location){LOCATION_SUM, REGISTER_SP, 0};
    if (REGISTER_RETURN != REGISTER_PC && innermost && !anonymous)
        return rule;
    rule.registers[REGISTER_RETURN] = (struct location){LOCATION_MEMORY, BASE_CFA, -WORD};
    bool trampoline =
        anonymous && walk->registers[REGISTER_FP] != sp && is_code(walk, load(walk, sp + WORD));
    rule.cfa = (struct location){LOCATION_SUM, trampoline ? REGISTER_SP : REGISTER_FP, 2 * WORD};
    if (!trampoline)
        rule.registers[REGISTER_FP] = (struct location){LOCATION_MEMORY, BASE_CFA, -2 * WORD};
    return rule;
}

/* In a function's last instructions its rule can still place a register that it has popped. */
static bool is_unchanged(const struct walk *walk, struct location where, uint64_t cfa)
{
    return where.kind == LOCATION_SAME ||
           (where.kind == LOCATION_MEMORY && where.base == BASE_CFA &&
            cfa + (uint64_t)(int64_t)where.offset < walk->registers[REGISTER_SP]);
}

/* Moves on to the caller, unless that is not in any code or lies deeper in the stack. */
static bool step(struct walk *walk, const struct frame_rule *rule)
{
    uint64_t cfa = fetch(walk, rule->cfa, 0), caller[REGISTERS];
    for (size_t i = 0; i < REGISTERS; i++)
        caller[i] = is_unchanged(walk, rule->registers[i], cfa)
                        ? walk->registers[i]
                        : fetch(walk, rule->registers[i], cfa);
    caller[REGISTER_SP] = cfa;
    caller[REGISTER_PC] = caller[REGISTER_RETURN] & ~ADDRESS_SIGNATURE;
    uint64_t sp = walk->registers[REGISTER_SP];
    if (cfa < sp || (cfa == sp && caller[REGISTER_PC] == walk->registers[REGISTER_PC]) ||
        !is_code(walk, caller[REGISTER_PC] + (rule->kind == FRAME_SIGNAL)))
        return false;
    memcpy(walk->registers, caller, sizeof(caller));
    return true;
}

/* Returns whether it came to the start of the thread. */
static bool walk_up(struct walk *walk, uint64_t chain[DEPTH_MAX], size_t *n)
{
    /* A return address can lie past the end of the function that called. */
    for (unsigned back = 0; *n < DEPTH_MAX;) {
        uint64_t pc = chain[(*n)++] = walk->registers[REGISTER_PC];
        const struct frame_rule *rule = address_space_rule(walk->space, walk->mappings, pc - back);
        if (rule && rule->kind == FRAME_OUTERMOST)
            return true;
        struct frame_rule guessed;
        if (!rule || rule->kind == FRAME_UNDESCRIBED) {
            guessed = guess_rule(walk, !rule, *n == 1);
            rule = &guessed;
        }
        if (!step(walk, rule))
            break;
        back = rule->kind != FRAME_SIGNAL;
    }
    return false;
}

/* Adds what the frame pointers give beyond the chain's end, and returns whether they give any. */
static bool extend(const struct walk *walk, uint64_t chain[DEPTH_MAX], size_t *n,
                   const uint64_t *linked, size_t n_linked)
{
    size_t before = *n, at = 0, repeats = 0; /* of its last address, in a recursion */
    for (size_t i = 0; i < before; i++)
        repeats += chain[i] == chain[before - 1];
    while (at < n_linked && repeats > 0)
        repeats -= linked[at++] == chain[before - 1];
    while (at < n_linked && *n < DEPTH_MAX && is_code(walk, linked[at]))
        chain[(*n)++] = linked[at++];
    return *n > before;
}

static void add_addresses(struct buffer *out, const uint64_t *addresses, size_t n)
{
    for (size_t i = 0; i < n; i++)
        buffer_printf(out, "\"0x%jx\",", (uintmax_t)addresses[i]);
}

/* Without the member `copy`, which is the last. */
static void add_rest(struct buffer *out, const struct log_record *stack, const char *from)
{
    const char *copy = record_member(stack, SPAN("copy")).text;
    const char *end = copy ? copy - strlen(",\"copy\":") : stack->text.text + stack->text.size - 1;
    buffer_add(out, from, end > from ? (size_t)(end - from) : 0);
}

void unwind_copy(struct address_space *space, const struct log_record *stack,
                 const struct stack_copy *copy, struct buffer *out)
{
    uint64_t linked[DEPTH_MAX], chain[DEPTH_MAX];
    size_t n_kernel, n_linked = stack_chain(stack, linked, DEPTH_MAX, &n_kernel), n = 0;
    struct walk walk = {space, address_space_mappings(space, stack), copy, {0}};
    memcpy(walk.registers, copy->registers, sizeof(walk.registers));
    bool whole = walk_up(&walk, chain, &n);
    bool extended = !whole && extend(&walk, chain, &n, linked + n_kernel, n_linked - n_kernel);

    struct span old = record_member(stack, SPAN("chain"));
    buffer_add(out, stack->text.text, (size_t)(old.text - stack->text.text));
    buffer_add_text(out, "[");
    add_addresses(out, linked, n_kernel);
    add_addresses(out, chain, n);
    out->data[out->size - 1] = ']';
    add_rest(out, stack, old.text + old.size);
    buffer_add_text(out, extended ? "}" : whole ? ",\"whole\":true}" : ",\"whole\":false}");
}

static size_t decode(struct span text, uint64_t *words, size_t limit)
{
    size_t n = 0;
    uint64_t word = 0;
    for (const char *c = text.text; c < text.text + text.size && n < limit; c++) {
        if (*c != ',') {
            word = word << 4 | (uint64_t)((*c + (*c > '9' ? 9 : 0)) & 15);
            continue;
        }
        words[n++] = word;
        word = 0;
    }
    return n;
}

void unwind_record(struct address_space *space, const struct log_record *stack, struct buffer *out)
{
    uint64_t words[REGISTERS + STACK_COPY_MAX / WORD];
    struct span text = span_unquote(record_member(stack, SPAN("copy")));
    size_t n = text.text ? decode(text, words, ARRAY_SIZE(words)) : 0;
    if (n < REGISTERS || words[REGISTER_PC] == 0 || !record_member(stack, SPAN("chain")).text) {
        add_rest(out, stack, stack->text.text);
        buffer_add_text(out, "}");
        return;
    }
    struct stack_copy copy = {.words = words + REGISTERS, .n_words = n - REGISTERS};
    memcpy(copy.registers, words, sizeof(copy.registers));
    unwind_copy(space, stack, &copy, out);
}
