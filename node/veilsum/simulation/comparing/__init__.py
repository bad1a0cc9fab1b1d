"""Sweeps of simulations, and their table and plot."""
