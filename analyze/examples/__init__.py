"""Decode records: labels and inputs aligned, prompts and answers, chat turns, and text."""
