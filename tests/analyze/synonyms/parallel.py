"""A small English-Chinese corpus, in which some terms have several translations."""

import random

TERMS = [
    ("sore throat", "咽痛"), ("sore throat", "咽痛"), ("sore throat", "喉咙痛"),
    ("radiotherapy", "放疗"), ("radiotherapy", "放射治疗"),
    ("breast cancer", "乳腺癌"), ("pancreatic cancer", "胰腺癌"), ("stroke", "卒中"),
    ("renal failure", "肾衰竭"), ("kidney failure", "肾衰竭"),
    ("hepatitis B", "乙肝"), ("hepatitis C", "丙肝"), ("asthma", "哮喘"),
    ("solution", "溶液"), ("solution", "对策"),
]  # fmt: skip
_PEOPLE = [("nurse", "护士"), ("student", "学生"), ("teacher", "老师"), ("farmer", "农民")]
_VERBS = [("described", "描述"), ("discussed", "讨论"), ("mentioned", "提到"), ("studied", "研究")]


def parallel_rows(repeats=8):
    rng = random.Random(0)
    rows = []
    for english, chinese in TERMS:
        for person, verb in rng.sample([(p, v) for p in _PEOPLE for v in _VERBS], repeats):
            rows.append(
                (f"The {person[0]} {verb[0]} the {english}.", f"{person[1]}{verb[1]}了{chinese}。")
            )
    rng.shuffle(rows)
    return rows


def write_rows(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path
