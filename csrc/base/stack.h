// A thread's stack may be 256 KiB, and plans and problems are large.
#pragma once

// Keeps a function's variables off the stack until it is called, and while its caller calls others.
#define OWN_FRAME __attribute__((noinline))
