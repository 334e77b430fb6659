/* The method for a table with a key. */
#pragma once

#include "pipeline/source/scan_method.h"

extern const struct scan_method scan_by_ranges;
