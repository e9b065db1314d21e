// clang's CUDA wrapper includes this header of cuRAND's, which the compiler's wheels lack.
