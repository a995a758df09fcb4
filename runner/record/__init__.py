"""The run folder and the types stored in it. Imports nothing else from the runner."""
