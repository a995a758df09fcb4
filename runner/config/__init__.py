"""The typed Hydra configuration."""
