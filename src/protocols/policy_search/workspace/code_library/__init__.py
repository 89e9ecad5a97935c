"""Starting points. Use them, change them or ignore them."""
