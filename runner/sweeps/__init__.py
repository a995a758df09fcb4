"""Many jobs from one command: listed, checked, run, resumed and compared."""
