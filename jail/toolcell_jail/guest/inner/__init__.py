"""Inner calls, as the code that makes them sees them."""
