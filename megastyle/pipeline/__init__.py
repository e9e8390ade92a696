"""Whole jobs: a recipe's stages in order, their cost, and the export."""
