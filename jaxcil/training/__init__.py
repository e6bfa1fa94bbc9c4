"""The one gradient loop, and the objectives that it minimises."""
