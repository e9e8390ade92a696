"""Ranks, their groups, and the layers that are split over them."""
