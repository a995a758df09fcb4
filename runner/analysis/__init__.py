"""Report files and samples in; tables, metrics and findings out. Knows no Hydra or MLflow."""
