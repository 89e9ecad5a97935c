"""One module for each panel: its routes, and what its template needs."""
