import json

from tests.analyze.models.helpers import analyze


class Entailment:
    """Stands in for the NLI model. It rejects a new sentence that has a word of `rejected`."""

    def __init__(self, monkeypatch):
        self.rejected, self.read = set(), []
        monkeypatch.setattr("analyze.models.entailment.EntailmentModel", lambda *_: self)

    def are_equivalent(self, pairs, minimum):
        self.read += pairs
        return [not any(word in new for word in self.rejected) for _, new in pairs]


def write_rows(path, rows):
    rows = ({"text": row} if isinstance(row, str) else row for row in rows)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def augment_rows(folder, rows, *options, listed=None):
    """Augment `rows`, which are objects or texts. Returns the new rows and the command's result."""
    corpus, output = write_rows(folder / "rows.jsonl", rows), folder / "more.jsonl"
    if listed:
        (folder / "list.tsv").write_text(listed, "utf-8")
        options += ("--synonyms", folder / "list.tsv")
    output.unlink(missing_ok=True)
    result = analyze("augment", "--corpus", corpus, "-o", output, *options)
    made = output.read_text("utf-8").splitlines() if output.exists() else []
    return [json.loads(line) for line in made], result
