"""`--host`: the scripts that run on another machine, and the way to it over SSH."""
