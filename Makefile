PYTHON ?= python3
BIN := .venv/bin
WORK ?= out/fit
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: frameworks generated demo test lint fit fit-substitutes fit-suspects fit-synonyms

# DATA is a file of pairs here. A folder is meant for the benchmarks, and is passed over.
demo: .venv/demo.stamp
	$(BIN)/python examples/translate.py $(if $(DATA),$(if $(wildcard $(DATA)/.),,--data "$(DATA)"))

test: .venv/dev.stamp
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is the folder of the public corpora. Each target rewrites a weights.json in analyze/.
fit: fit-substitutes fit-suspects fit-synonyms

fit-substitutes: .venv/demo.stamp
	$(BIN)/python -m benchmarks.substitutes.fit "$(DATA)" "$(WORK)/substitutes"

fit-suspects: .venv/demo.stamp
	$(BIN)/python -m benchmarks.suspects.calibrate "$(DATA)" "$(WORK)/suspects"

fit-synonyms: .venv/demo.stamp
	$(BIN)/python -m benchmarks.synonyms.tune "$(DATA)" "$(WORK)/synonyms"

# Each of these tests runs in an environment of its own, with the releases that are named here.
floors_PACKAGES := torch==2.6.0 transformers==4.46.3 accelerate==1.0.1 numpy==1.26.4 pyarrow==17.0.0
llama_factory_PACKAGES := llamafactory==0.9.5 torch==2.6.0 torchaudio==2.6.0 torchvision==0.21.0
swift_PACKAGES := ms-swift==4.6.0 torch==2.13.0
axolotl_PACKAGES := axolotl==0.19.0 torch==2.13.0
joeynmt_PACKAGES := joeynmt==2.3.0 sentencepiece==0.2.0 importlib-metadata torch==2.13.0
launchers_PACKAGES := lightning torch==2.13.0
# These have an older torch or transformers than the usual environment, so they test more.
OLDER := floors llama_factory swift axolotl
RELEASES := tests/frameworks/test_releases.py tests/dumper/capture/test_waits.py

frameworks: test-templates test-floors test-llama_factory test-swift test-axolotl test-joeynmt test-launchers test-deepspeed

test-%: .venv/dev.stamp
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/$*
	$(BIN)/uv pip install --quiet --python .venv/$* --editable ".[transformers]" \
	  pytest hypothesis $($*_PACKAGES)
	.venv/$*/bin/python -m pytest tests/frameworks/test_$*.py $(if $(filter $*,$(OLDER)),$(RELEASES))

test-templates: .venv/dev.stamp
	$(BIN)/python -m pytest tests/frameworks/test_templates.py

# Beside the usual environment and not in it, since transformers imports DeepSpeed if it can.
test-deepspeed: .venv/dev.stamp
	$(BIN)/python -m pip install --quiet einops hjson msgpack ninja py-cpuinfo pydantic
	DS_ACCELERATOR=cpu $(BIN)/python -m pip install --quiet --upgrade --no-deps \
	  --no-build-isolation --target .venv/deepspeed deepspeed==0.20.4
	PYTHONPATH="$(CURDIR)/.venv/deepspeed" $(BIN)/python -m pytest tests/frameworks/test_deepspeed.py

generated: .venv/dev.stamp
	$(BIN)/python -m docs.generate
	$(BIN)/python -m reports.locale.update

.venv/torch.stamp:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0
	touch $@

.venv/demo.stamp: pyproject.toml .venv/torch.stamp
	$(BIN)/python -m pip install --quiet --editable ".[transformers]"
	touch $@

.venv/dev.stamp: pyproject.toml .venv/torch.stamp
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
