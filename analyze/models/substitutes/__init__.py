"""Substitutes for a word or phrase in its sentence, from a masked model or a translation model."""

# A substitute usually keeps the meaning from a score of SAFE, and nearly always from SURE.
SAFE, SURE = 0.42, 0.6
