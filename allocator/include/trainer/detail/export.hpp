#pragma once

// Marks what the shared library exports; everything else is hidden.
#ifdef TRAINER_STATIC
#define TRAINER_API
#else
#define TRAINER_API __attribute__((visibility("default")))
#endif
