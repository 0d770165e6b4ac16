#pragma once

// Turns a program's main() into the entry point of a plug-in.
extern "C" __attribute__((visibility("default"))) int plugin_main();
#define main plugin_main
