"""The GEN paper's experiments, and GEN beside its rivals: `python -m benchmarks.paper --help`."""
