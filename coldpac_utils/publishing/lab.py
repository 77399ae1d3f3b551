"""Opens the chapters as notebooks in JupyterLab."""
