"""Throughput measurements, on random numbers."""
