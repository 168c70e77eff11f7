PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo flink-demo test test-large browser lint bench bench-quick quality constraints

demo: $(READY)
	$(BIN)/python examples/penguins/get_data.py out/demo
	$(BIN)/fullpass run examples/penguins/job.yaml --out out/demo
	$(BIN)/fullpass predict out/demo examples/penguins/new_penguins.csv --output out/demo/predictions.csv --keep name
	@$(BIN)/python examples/penguins/show_predictions.py out/demo/predictions.csv

flink-demo: $(READY)
	$(BIN)/python examples/penguins/get_data.py out/demo
	$(BIN)/python -m runners.flink_cluster $(BIN)/fullpass prepare examples/penguins/job.yaml --out out/flink-demo

# On tiny data, TensorFlow's threads cost more than they share, and the other process has the other core.
test: $(READY) browser
	TF_NUM_INTRAOP_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-large: $(READY)
	$(BIN)/pytest -m large --numprocesses 2 --dist loadgroup

# The report's tests open it in Chromium, and are skipped where there is none.
browser:
	@command -v chromium >/dev/null || [ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || \
		{ apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium >/dev/null; }

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(READY)
	$(BIN)/python -m benchmarks.speed $(PARTS)

bench-quick: $(READY)
	$(BIN)/python -m benchmarks.speed $(PARTS) --quick

quality: $(READY)
	$(BIN)/python -m benchmarks.quality $(CASES) $(if $(JOBS),--jobs $(JOBS))

# Pins anew what pyproject.toml allows. Versions that are pinned already stay where they can.
constraints: $(READY)
	$(BIN)/uv pip compile pyproject.toml --group dev --universal --no-header --no-annotate -q -o constraints.txt

# Without compiled bytecode, importing TensorFlow takes twice as long.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("fullpass needs Python 3.11 to 3.13: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --compile-bytecode --python .venv -c constraints.txt -e . --group dev
	touch $@
