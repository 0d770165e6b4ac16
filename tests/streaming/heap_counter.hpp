#pragma once

namespace test {

/// How many blocks the calling thread has taken from the heap, through `new` or through C's functions.
long heap_allocations();

}  // namespace test
