"""Tables as checked columns, wherever they lie, and the files that hold them."""
