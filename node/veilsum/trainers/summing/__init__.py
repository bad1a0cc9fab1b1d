"""The trainers of the jobs that sum over a table's rows."""
