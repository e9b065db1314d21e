#pragma once

#include "problem/epilogue.h"

void activate_floats(Activation activation, float *values, int count);
void activate_doubles(Activation activation, double *values, int count);
