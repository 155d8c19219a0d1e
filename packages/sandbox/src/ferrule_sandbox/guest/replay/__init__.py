"""Records what a block learns from outside in a replay log, and tells a replay of it the same."""
