"""Rows as people and spreadsheets read them."""
