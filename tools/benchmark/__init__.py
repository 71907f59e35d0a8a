"""This package beside its peers. `python -m tools.benchmark --help` lists the jobs."""
