"""Another machine: the scripts that run on it, and the way to it over SSH."""
