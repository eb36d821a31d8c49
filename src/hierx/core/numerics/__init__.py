"""Arrays, SIMD lanes, compiling and statistics. Nothing here knows of units or studies."""
