"""The first-try rate: public reports of a bad fine-tune, each reproduced with a healthy twin."""
