PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint shapes
.DELETE_ON_ERROR:

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg setup.cfg constraints.txt
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@# A server has no libGL, without which only OpenCV's headless build imports.
	$(BIN)/python -c "import cv2" 2>/dev/null || \
		$(BIN)/pip install --quiet --constraint constraints.txt --no-deps opencv-python-headless
	touch $@

demo: install
	$(BIN)/darknet-py detect shapes data/shapes.jpg --out runs/demo
	@echo "The picture is runs/demo/shapes.jpg"

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Generates the bundled model's data, and trains it again.
shapes: install
	$(BIN)/python -m darknet_py.datasets.shapes runs/shapes-data
	rm -rf runs/shapes-retrained
	$(BIN)/darknet-py train runs/shapes-data/shapes.data cfg/shapes.cfg --out runs/shapes-retrained
	cp runs/shapes-retrained/shapes_final.weights weights/shapes.weights
