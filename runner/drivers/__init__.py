"""Code that runs in the workload's interpreter: Python 3.8, standard library and framework."""
