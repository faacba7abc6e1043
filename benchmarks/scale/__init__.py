"""How the time and memory of `analyze report` grow with a dump."""
