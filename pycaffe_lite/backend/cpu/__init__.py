"""The CPU backend: planners in Python, which fill in the structures that pyx/ runs."""
