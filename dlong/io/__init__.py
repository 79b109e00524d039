"""Every path and URL stops here: files in, core types out, and back."""
