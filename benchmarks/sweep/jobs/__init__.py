"""The jobs of the sweep. Every module here is imported, and adds its own."""
