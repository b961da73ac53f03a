"""Profile logs for `clicktide init`: an impression log and a click log go in, and a draft pipeline file comes out.

`log_sample` reads the first rows of each log and finds its timestamps, `join_columns` finds the columns that join the
logs, `column_roles` classifies the other columns, and `pipeline_template` formats the result.
"""
