"""What the language-model workloads share."""
