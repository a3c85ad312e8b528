/* How much of an answer is unknown, a bound or an estimate, in sentences. */
#include "client/usage/wording.h"

static void note_doubts(json_t *notes, const struct subtotal *total, enum resource resource)
{
    static const char *const phrases[DOUBTS] = {
        [DOUBT_USED_UNKNOWN] = "some or all of the use is unknown",
        [DOUBT_GIVEN_UNKNOWN] = "some or all of what was given is unknown",
        [DOUBT_USED_AT_LEAST] = "the use is a lower bound",
        [DOUBT_USED_ESTIMATE] = "the use is an estimate",
    };
    AUTO_BUFFER struct buffer text = {0};
    for (enum doubt doubt = 0; doubt < DOUBTS; doubt++)
        if (total->doubts[resource][doubt] > 0)
            buffer_printf(&text, "%s for %s %s", text.size > 0 ? ";" : "",
                          label_jobs(total->doubts[resource][doubt]).text, phrases[doubt]);
    if (text.size > 0)
        json_array_append_new(
            notes, json_sprintf("%s:%s.", resource_titles[resource], buffer_text(&text)));
}

json_t *answer_notes(const struct answer *answer)
{
    json_t *notes = json_array(), *problem;
    if (answer->n < answer->n_all)
        json_array_append_new(notes, json_sprintf("These are the first %s of %s; -n gives more.",
                                                  label_exact(answer->n).text,
                                                  label_many(answer->n_all, "row").text));
    if (answer->n_closed > 0)
        json_array_append_new(
            notes,
            json_sprintf("You may not read the jobs of %s. That takes the archive's admin group.",
                         label_many(answer->n_closed, "other user").text));
    if (answer->total.incomplete > 0)
        json_array_append_new(notes, json_sprintf("Some nodes have not reported for %s.",
                                                  label_jobs(answer->total.incomplete).text));
    for (enum resource resource = 0; resource < RESOURCES; resource++)
        note_doubts(notes, &answer->total, resource);
    if (answer->request->by == PER_PROGRAM || answer->request->only[PER_PROGRAM])
        json_array_append_new(notes, json_string("A job's figures are divided among its programs "
                                                 "by their CPU time."));
    size_t i;
    json_array_foreach(answer->problems, i, problem)
        json_array_append_new(notes,
                              json_sprintf("Passed over %s.", json_string_value(problem) ?: ""));
    if (answer->n_problems > 0)
        json_array_append_new(
            notes, json_sprintf("The figures may be incomplete: something was passed over in %s of "
                                "the archive's directories.",
                                label_exact(answer->n_problems).text));
    return notes;
}
