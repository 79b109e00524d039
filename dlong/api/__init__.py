"""The verbs: each joins reading, computing and writing."""
