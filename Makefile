# For a machine without ROS: each target sets up what it needs in .venv.
# ROS 2 and ONNX Runtime have no build for a newer Python than .python-version's.
NEWEST := python$(file <.python-version)
PYTHON ?= $(shell $(NEWEST) -c '' 2>/dev/null && echo $(NEWEST) || echo python3)
VIDEO ?=
export VIDEO

# A sourced ROS must not mix with the wheels.
unexport PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH

SOURCES := CMakeLists.txt package.xml pyproject.toml setup.cfg setup.py \
	$(shell find config launch models msg resource scripts srv vad_ros -type f -not -name '*.pyc')

.PHONY: demo test test-full lint test-oldest test-kilted clean

demo: .venv/.installed
	.venv/bin/vad-ros demo $${VIDEO:+"$$VIDEO"}

# Tests of one file run on one worker, so that they share its fixtures.
PYTEST_PARALLEL := .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test: lint
	$(PYTEST_PARALLEL) -m 'not slow and not realtime'
	.venv/bin/pytest -m 'not slow and realtime'

# Adds the training runs, corpus accuracy and soaks.
test-full: test
	$(PYTEST_PARALLEL) -m 'slow and not realtime'
	.venv/bin/pytest -m 'slow and realtime'

lint: .venv/.tools
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

# The ROS-free runtime on Humble's NumPy, OpenCV and scikit-learn. It needs Python 3.10.
PYTHON_OLDEST ?= python3.10
RUNTIME_TESTS := \
	$(addprefix test/,core utils inputs faces tracking drawing model turns) \
	$(addprefix test/test_,detector.py detector_lifecycle.py) \
	$(addprefix test/cli/test_,output_safety.py run_command.py) \
	$(addprefix test/cues/body/test_,backends.py body_classifier.py body_cue.py) \
	$(addprefix test/cues/body/test_,dynamic_images.py frame_buffer.py subspace_alignment.py) \
	$(addprefix test/recordings/test_,tables.py video.py) \
	test/benchmarks/test_soak.py test/nodes/test_health.py
test-oldest: .venv-oldest/.installed
	PYTHONPATH=. .venv-oldest/bin/pytest $(RUNTIME_TESTS)

# The node on the newest ROS that PyPI has.
test-kilted: .venv-kilted/.installed
	.venv-kilted/bin/pytest $(addprefix test/nodes/test_,node.py inputs.py)

clean:
	rm -rf .venv .venv-oldest .venv-kilted build dist *.egg-info

.venv/.installed: $(SOURCES)
	$(PYTHON) -m venv .venv
	rm -rf dist
	.venv/bin/pip wheel --quiet --no-deps --wheel-dir dist .
	.venv/bin/pip uninstall --quiet --yes vad_ros 2>/dev/null
	.venv/bin/pip install --quiet "$$(ls dist/*.whl)[ros]"
	touch $@

.venv/.tools: .venv/.installed
	.venv/bin/pip install --quiet "$$(ls dist/*.whl)[ros,train,test]"
	touch $@

.venv-oldest/.installed: test/requirements-oldest.txt requirements-robot.txt
	$(PYTHON_OLDEST) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet -r test/requirements-oldest.txt
	.venv-oldest/bin/pip install --quiet --no-deps onnxruntime==1.16.3
	.venv-oldest/bin/python scripts/install_on_robot --quiet
	touch $@

# Built from a copy, so that it can run beside the other builds.
.venv-kilted/.installed: $(SOURCES) test/requirements-kilted.txt
	$(PYTHON) -m venv .venv-kilted
	.venv-kilted/bin/pip install --quiet -r test/requirements-kilted.txt
	rm -rf .venv-kilted/source && mkdir .venv-kilted/source
	@cp --parents $(SOURCES) README.md LICENSE .venv-kilted/source
	PATH="$(CURDIR)/.venv-kilted/bin:$$PATH" pip install --quiet --no-build-isolation .venv-kilted/source
	touch $@
