"""Each case is one operator as a very small model, written without an exporter."""
