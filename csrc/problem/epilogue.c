#include "problem/epilogue.h"

// The weight's scale comes first: it is small, where x's may be large enough to overflow.
const EpilogueVector EPILOGUE_VECTORS[EPILOGUE_VECTOR_COUNT] = {
    {ROLE_WEIGHT_SCALE, EXTENT_ROW, .type = TYPE_F32},
    {ROLE_X_SCALE, EXTENT_COLUMN, .type = TYPE_NONE},
    {ROLE_BIAS, EXTENT_ROW, .is_added = true, .type = TYPE_NONE},
};
