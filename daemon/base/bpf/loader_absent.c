/* object_load(), in a build without BPF. A stored accounting program can still be adopted. */
#include "daemon/base/bpf/object.h"

int object_load(UNUSED const struct object *object, struct error *error)
{
    return error_set(error, ERROR_UNAVAILABLE,
                     "this hpcd was built without BPF; install clang and libbpf-dev (Debian) or "
                     "libbpf-devel (RHEL), version 1.0 or later, and build it again");
}
