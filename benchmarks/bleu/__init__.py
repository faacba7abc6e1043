"""Do soft labels and cleaning make a better translator, English to German?

The stages pass files through one folder, so that training can run on another machine:

    python -m benchmarks.bleu.prepare $DATA/tatoeba-en-de.tsv WORK
    python -m benchmarks.bleu.train WORK     # the arms that need no model
    python -m benchmarks.bleu.derive WORK    # score, soft-labels and clean
    python -m benchmarks.bleu.train WORK     # the others
    python -m benchmarks.bleu.score WORK

Each stage passes over what is there already. `train` needs neither polars nor `analyze`.
"""
