"""The database behind the store: its schema, and all of the SQL. Other packages pass a connection to these functions.

A call is written by `exchanges` (its bytes, through `bodies`, and its place in the `chain`), then by `records` (the row
that lists read) and `rollups` (totals over time). `filter_sql` and `paging` find it again, and `delete` removes it.
`seq` is a call's sequence number in every table.
"""
