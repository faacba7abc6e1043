"""Right and wrong exports of two real fine-tunes, and what `analyze verify` says of each."""
