"""Reading tables of text, as people and spreadsheets save them.

`lines` splits a file into cells and finds a table's rows, and `numbers` reads the cells.
On these, `points` reads coordinates and `records` reads named rows. What cannot be read raises a
ValueError that gives the line, the value and the remedy.
"""
