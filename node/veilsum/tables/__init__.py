"""Tables from CSV and Parquet files, and the features that every peer makes of them alike."""
