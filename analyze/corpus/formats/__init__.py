"""File formats. Each is read into a table of cells, whose columns have no meaning yet."""
