"""Views of a record: the terminal, the HTML page and MLflow."""
