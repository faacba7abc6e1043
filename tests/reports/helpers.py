"""Documents that use every kind of block."""

from reports.document import (
    RANK_BAND_NAMES,
    Bullets,
    Callout,
    Chart,
    Choice,
    Code,
    Column,
    Columns,
    Details,
    Document,
    Event,
    Example,
    ExampleLink,
    Excerpt,
    Explorer,
    GroupLink,
    Line,
    Marked,
    Metric,
    Metrics,
    Overview,
    Paragraph,
    Piece,
    Public,
    Score,
    Section,
    SectionLink,
    Series,
    Sparkline,
    Strong,
    Table,
    Token,
    Verbatim,
)
from reports.locale import tr

STEPS = (1, 100, 200)
RANKS = {1: 2_500, 100: 7, 200: 1}
MARKUP = '</script><!--<img src=x onerror="window.hacked=1"><b>|`a`$\\frac$ *x* [red] %{y} &amp;'
CONTROLS = "\x1b[31m\x07\x9b\u202e\ud800"


def scored(text, rank, position=None, kind="text"):
    top = [" of", " and", " to", " in", " is"]
    shares = [0.5, 0.2, 0.1, 0.05, 0.01]
    listed = rank is not None and rank <= len(top)
    if listed:
        top[rank - 1] = text
    probability = shares[rank - 1] if listed else 0.1 / rank if rank else float("nan")
    return Token(text, kind, Score(rank, probability, top, shares, 1.5), position)


def translation(name, step, words, rank, split="train", probe=False):
    source = [Token("Ein"), Token(" Satz"), Token("</s>", "special")]
    labels = [scored(text, rank if i else 1, i) for i, text in enumerate(words)]
    lines = [
        Line("source", source + [Token("<pad>", "padding")] * 12),
        Line("labels", labels),
        Line("prediction", [Token(token.score.top[0]) for token in labels]),
    ]
    key = f"{step}/{name}"
    return Example(key, name, step, split, lines, 41.5, tr("words"), probe=probe)


def chat(length=4_000):
    tokens = [Token("<|user|>", "special", position=0)]
    tokens += [Token(f" w{i}", "prompt", position=i) for i in range(1, length // 2)]
    tokens += [scored(f" w{i}", 1 + i % 5, i) for i in range(length // 2, length)]
    return Example("chat", "chat", 100, "train", [Line("labels", tokens)])


def masked():
    tokens = [Token("巴", "prompt"), Token("黎", "prompt"), Token("是", "prompt")]
    tokens += [scored("法", 2, 3, "mask"), Token("国", "prompt"), scored("首", 40, 5, "mask")]
    return Example("masked", "masked", 100, "train", [Line("labels", tokens)])


def examples():
    made = []
    for step, rank in RANKS.items():
        made += [
            translation("probe", step, ["The", " otter", " swims"], rank, "probe", probe=True),
            translation("easy", step, ["A", " heron", " waits"], 1),
            translation("hard", step, ["One", " badger", f" digs{step}"], rank + 50),
        ]
    hebrew = translation("rtl", 200, ["שלום", " עולם", "!"], 2, "eval")
    return [*made, hebrew, chat(), masked()]


def charts():
    shares = [[0, 0.3, 0.75]] + [[0.2, 0.14, 0.05]] * 5
    bands = [Series(name, STEPS, y) for name, y in zip(RANK_BAND_NAMES, shares, strict=True)]
    events = [Event("warm-up", 1, 40), Event("skipped", 120), Event("skipped", 130)]
    loss = [
        Series("train", STEPS, [9.1, 2.5, 0.4], low=[9, 2, 0.3], high=[9.5, 3, 0.6]),
        Series("eval", STEPS, [9.2, float("nan"), 0.9], dashed=True, split="eval"),
    ]
    cloud = Series("seen", [0.1, 0.4], [0.9, 0.2], labels=["easy", "hard"], keys=["", "1/hard"])
    return [
        Chart("Ranks", bands, "areas", format="percent", wide=True),
        Chart("Loss", loss, events=events, log_y=True, caption="In nats."),
        Chart("By band", [Series("top-1", ["common", "rare"], [0.8, 0.1])], "bars"),
        Chart("Data map", [cloud], "scatter", x_title="variability", y_title="confidence"),
    ]


def document(language="en"):
    columns = [Column("Token"), Column("Count", "integer"), Column("Rank"), Column("Seen in")]
    rows = [
        [Piece(f" word{i}"), 1_000 + i, Sparkline([900, None, 1 + i]), ExampleLink("1/easy", "see")]
        for i in reversed(range(60))
    ]
    finding = Callout(
        "error",
        "The labels are shifted",
        [Paragraph(("See ", ExampleLink("100/hard", "this one"))), Excerpt("100/hard", [1])],
        code="double-shift",
    )
    numbers = Metrics([Metric("Top-1", 0.75, "percent", "from 0%"), Metric("NLL", 0.4)])
    settings = Table([Column("Name"), Column("Value", "number")], [[Code("lr"), 2e-5]])
    return Document(
        "A run",
        [
            Section("findings", tr("Findings"), [finding]),
            Section("convergence", "Convergence", charts()),
            Section("examples", "Examples", [Explorer(["200/hard"])]),
            Section("tokens", "Tokens", [Table(columns, rows, searchable=True)]),
            Section("about", "About", [Details("Settings", [settings])]),
        ],
        subtitle="200 steps",
        overview=Overview("One error", "error", [
            numbers,
            Bullets([SectionLink("double-shift", "The shift"), ExampleLink("gone", "Gone")]),
        ]),
        examples=examples(),
        language=language,
        data={"top1": 0.75, "loss": float("nan")},
    )  # fmt: skip


def before_and_after():
    def table(step):
        answers = [Verbatim("an otter " * 20), Verbatim(f"heron{step}\nwaits")]
        return Table([Column("Base"), Column("Tuned")], [answers])

    choice = Choice("Checkpoint", [Details(f"step {n}", [table(n)]) for n in (10, 20)], selected=1)
    columns = Columns([[Paragraph(Public("Left"))], [Paragraph("Right")]])
    return Document("Run", [choice], overview=Overview(Public("It learned"), "ok", [columns]))


def saying(text):
    """A document with this text in every place that takes one."""
    spans = (text, Code(text), " ", Piece(text), Strong(text), Marked(text), Verbatim(text))
    links = (ExampleLink(text, text), SectionLink(text, text), GroupLink(text))
    line = Line("labels", [scored(text, 1, 0), Token(text, "special", piece=text)], text)
    example = Example(text, text, 1, text, [Line("source", line.tokens), line], 1, text, note=text)
    events = [Event(text, 1)]
    blocks = [
        Chart(text, [Series(text, [1, 2], [1, 2])] * 2, y_title=text, events=events, caption=text),
        Chart(text, [Series(text, [text], [1])], "bars", x_title=text),
        Chart(text, [Series(text, [1], [1], labels=[text], keys=[text], texts=[text])], "scatter"),
        Paragraph(spans + links),
        Bullets([text]),
        Metrics([Metric(text, 1, note=text)]),
        Table([Column(text)], [[spans + links]], text),
        Table([Column(text)], [[spans + links]], text, searchable=True),
        Callout("note", text, [Excerpt(text, [0])], code=text),
        Details(text, [example]),
        Choice(text, [Details(text, [Columns([[Paragraph(text)]])])]),
        Explorer([text]),
    ]
    return Document(
        text, [Section(text, text, blocks)], text, Overview(text), [example], data={text: text}
    )
