/* A search waits for cgroups that match one pattern. Searches whose patterns differ only in the
 * last component, as one scheduler's jobs do, share their cgroup monitor. */
#pragma once

#include "daemon/jobs/cgroup_monitor.h"

LIST_HEAD(search_list, search);

/* Set the first two; zero the rest. */
struct searches {
    struct scopes *scopes;
    /* Told of cgroups near what some search wants. Whether they match is still to be seen. */
    struct cgroup_listener listener;
    LIST_HEAD(, shared_monitor) monitors;
    /* The searches that have an owner: by their last component where that is plain text. */
    struct map plain;
    struct search_list wild;
};

struct search {
    struct shared_monitor *shared;
    LIST_ENTRY(search) link;
    void *owner; /* or NULL */
    LIST_ENTRY(search) index_link;
    char pattern[];
};

/* Adds a search to the list. `pattern` may be a path through the mount point. */
int search_add(struct searches *searches, struct search_list *list, const char *pattern,
               struct error *error);
void search_list_free(struct search_list *list);
/* Frees what `to` held. */
void search_list_move(struct search_list *to, struct search_list *from);
/* For a list that is complete, and has no owner yet. */
void search_list_set_owner(struct search_list *list, void *owner);
/* Fills `owners` with a pointer for each owner whose list matches. */
void searches_find_owners(struct searches *searches, const char *name, struct buffer *owners);
void searches_reread(struct searches *searches);
/* Reports what is there now. */
void search_list_report(const struct search_list *list);
/* It may meet a directory more than once. */
void search_list_visit(const struct search_list *list, cgroup_monitor_visitor *visit,
                       void *context);
/* How far below that directory the nearest cgroups would be that the list wants; or 0. */
size_t search_list_levels_left(const struct search_list *list, const char *name);
/* `id`, unless NULL, receives the job's id by the first pattern that matches. */
bool search_list_matches(const struct search_list *list, const char *name, char *id);
