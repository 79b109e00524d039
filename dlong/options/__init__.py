"""Every option, declared once for the command line and for Python. Standard library only."""
