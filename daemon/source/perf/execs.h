#pragma once

#include "daemon/source/execs.h"
