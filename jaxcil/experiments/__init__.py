"""Experiments: a data set cut into tasks, learned in turn, and measured after each."""
