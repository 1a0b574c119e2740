"""The process and its machine: cores, limits, the terminal, and loading plug-ins."""
