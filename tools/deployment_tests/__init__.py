"""End-to-end tests of Binder, Colab and JupyterHub deployments. CI does not run them."""
