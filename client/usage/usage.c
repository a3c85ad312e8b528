#include "client/usage/usage.h"

#include <pwd.h>

#include "client/render/output.h"
#include "client/usage/query.h"
#include "client/usage/update.h"
#include "util/units.h"

static void answer_clear(struct answer *answer)
{
    for (size_t i = 0; i < answer->n; i++)
        json_decref(answer->rows[i].about);
    free(answer->rows);
    json_decref(answer->blank);
    json_decref(answer->problems);
    *answer = (struct answer){.request = answer->request};
}

/* EVERY_OWNER for a name that only the archive may know. */
static uid_t find_owner(const char *name)
{
    const struct passwd *user = name ? getpwnam(name) : NULL;
    uint64_t number;
    if (user)
        return user->pw_uid;
    return name && parse_count(name, &number) == 0 && number < EVERY_OWNER ? (uid_t)number
                                                                           : EVERY_OWNER;
}

static int ask(struct index *index, struct answer *answer, struct error *error)
{
    const struct usage_request *request = answer->request;
    const char *user = request->only[PER_USER];
    uid_t owner = find_owner(user);
    int r = index_connect(index, request->archive, &request->thresholds, error)
                ?: index_update(index, request, owner, &answer->n_closed, error);
    if (r == 0 && owner != EVERY_OWNER && answer->n_closed > 0)
        return error_set(error, ERROR_DENIED,
                         "you may not read the jobs of user '%.255s'; that takes the archive's "
                         "admin group",
                         user);
    if (r == 0 && user && owner == EVERY_OWNER)
        r = query_owner(index, user, &owner, error);
    if (r < 0)
        return r;
    answer->n_closed = user ? 0 : answer->n_closed;
    query_answer(index, owner, answer);
    return index_check(index, error);
}

/* The lock is given up before anything is shown, so a pager holds up no other run. */
static int gather(struct answer *answer, struct error *error)
{
    const struct usage_request *request = answer->request;
    struct index index = {0};
    int r = index_file_open(&index.file, request->index, request->archive, request->rebuild, error);
    if (r == 0 && request->rebuild)
        r = index_file_empty(&index.file, error);
    r = r ?: ask(&index, answer, error);
    if (index_is_damaged(&index)) {
        say("%s; rebuilding it", index.why.text);
        index_disconnect(&index);
        answer_clear(answer);
        r = index_file_empty(&index.file, error) ?: ask(&index, answer, error);
    }
    index_disconnect(&index);
    index_file_close(&index.file);
    return r;
}

int usage_run(const struct usage_request *request, struct error *error)
{
    AUTO_OUTPUT struct output output;
    CLEANUP(answer_clear) struct answer answer = {.request = request};
    int r = output_open(&output, request->format, request->output, error) ?: gather(&answer, error);
    if (r < 0)
        return r;
    if (request->as_page)
        answer_as_page(&answer, &output.renderer.out);
    else if (request->format == &format_json)
        answer_as_json(&answer, &output.renderer.out);
    else if (request->format == &format_csv)
        answer_as_csv(&answer, &output.renderer);
    else
        answer_as_text(&answer, &output.renderer);
    return output_flush(&output, error);
}
