#pragma once

#include "problem/formulas/residues.h"

// Of float32, float64, complex64 or complex128.
const ResidueBasis *residue_basis(Type type);
