"""What is run and timed: its needs, its command, and how to read and check its samples."""
