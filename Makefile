PYTHON ?= python3
SOURCES := setup.py pyproject.toml pycaffe_lite/proto/caffe.proto \
	$(shell find pyx -type f) $(shell find pycaffe_lite -name '*.pxd')
WHEELS := PATH="$(CURDIR)/.venv-wheels/bin:$$PATH" python .ci/wheels.py
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

.PHONY: demo test race sanitize gpu-report gpu-race wheels test-windows test-arm

demo: .venv-demo/installed
	.venv-demo/bin/python examples/upscale/demo.py

test: .venv-test/installed build/opencv5
	PATH="$(CURDIR)/.venv-test/bin:$$PATH" python -m pytest -n auto $(PYTEST)

# It cannot be installed beside OpenCV 4, which the tests compare with.
build/opencv5: | .venv-test/installed
	.venv-test/bin/python -m pip install --quiet --no-deps --target $@ 'opencv-python-headless>=5'

wheels: .venv-wheels/installed
	$(WHEELS) $(SYSTEMS)

test-windows test-arm: test-%: .venv-wheels/installed
	rm -rf build/wheel-$* && $(WHEELS) $* --newest-only --out build/wheel-$*
	PATH="$(CURDIR)/.venv-wheels/bin:$$PATH" .ci/$@ build/wheel-$*/*.whl $(if $(PYTEST),-m pytest $(PYTEST))

.venv-wheels/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'setuptools>=77' Cython scipy grpcio-tools mypy-protobuf \
		'ziglang>=0.14,<0.18' build wheel auditwheel abi3audit lief uv
	touch $@

race: .venv-bench/installed
	mkdir -p build/race
	.venv-bench/bin/python benchmarks/race.py infer --json build/race/infer.json $(RACE)
	.venv-bench/bin/python benchmarks/race.py train --json build/race/train.json $(RACE)
	.venv-bench/bin/python benchmarks/report.py $(addprefix build/race/,chart.svg infer.json train.json)

# In a copy of the tree, so that the instrumented modules do not replace the fast ones.
sanitize: .venv-test/installed
	rm -rf build/sanitize && mkdir -p build/sanitize
	tar -c --exclude='*.so' setup.py pyproject.toml README.md LICENSE pycaffe_lite pyx cuda_src tests \
		| tar -x -C build/sanitize
	cd build/sanitize && CFLAGS="$(SANITIZERS) -DUNROLL=" LDFLAGS="$(SANITIZERS)" \
		../../.venv-test/bin/python setup.py -q build_ext --inplace
	cd build/sanitize && ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		../../.venv-test/bin/python -m pytest -n auto --capture=sys -k 'not emulated and not gpu' \
		tests/kernels tests/layers tests/files/test_fuzz.py tests/api/test_freeze.py

# These use the packages of $(PYTHON), and so need no network.
gpu-report:
	$(PYTHON) -m tests.gpu.report

gpu-race:
	$(PYTHON) benchmarks/race.py infer --gpu $(RACE)
	$(PYTHON) benchmarks/race.py train --gpu $(RACE)

.venv-demo/installed: PACKAGE = .
.venv-test/installed: PACKAGE = -e '.[test]'
.venv-bench/installed: PACKAGE = -e '.[bench]'
.venv-%/installed: $(SOURCES)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PACKAGE)
	touch $@
