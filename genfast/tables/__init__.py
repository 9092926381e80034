"""All that knows what a table is. It needs pandas, so it is imported only when there is one.

`files` reads a table, `columns` and `schema` turn it into cells, `rules` finds what holds among
those, `bins` cuts them into bins, and `model` learns to draw those. `evaluation`, `plots`
and `options` are the parts of the report and of the commands that only tables need.
"""
