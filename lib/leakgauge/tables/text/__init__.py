"""Reading CSV, TSV and edge lists."""
