"""Export a checkpoint in half precision. This script has a bug: docs/tutorial.md finds it.

Usage: python export.py CHECKPOINT FOLDER
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

checkpoint, folder = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(checkpoint)
tokenizer = AutoTokenizer.from_pretrained("base")
model.half().save_pretrained(folder)
tokenizer.save_pretrained(folder)
