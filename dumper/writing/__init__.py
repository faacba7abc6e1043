"""Write the dump in a background thread: buffers, tables, storage, runs and shutdown."""
