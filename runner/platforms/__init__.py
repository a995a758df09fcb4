"""The machine a job runs on, and the environments built for it."""
