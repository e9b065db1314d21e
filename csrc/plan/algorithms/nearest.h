#pragma once

#include "plan/plan.h"

// Room for a Neighbour in place of each of a search's values.
void plan_reserve_heaps(Plan *plan, View *heaps, const View *values);
