"""Broken and healthy training runs, to measure what `analyze check` names."""
