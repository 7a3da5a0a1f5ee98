"""A runtime for stacks of dense layers, with a file format, a converter and a quantiser."""
