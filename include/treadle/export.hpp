#pragma once

/// Marks what libtreadle.so exports; everything else in it is hidden.
#define TREADLE_API __attribute__((visibility("default")))
