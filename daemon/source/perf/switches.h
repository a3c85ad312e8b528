#pragma once

#include "daemon/source/switches.h"
