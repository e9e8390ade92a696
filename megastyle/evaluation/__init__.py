"""Requests, judges, metrics and the report."""
