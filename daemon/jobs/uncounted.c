#include "daemon/jobs/uncounted.h"
