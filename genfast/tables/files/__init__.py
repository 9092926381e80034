"""Reads and writes CSV and Parquet files."""
