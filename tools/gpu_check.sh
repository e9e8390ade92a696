#!/usr/bin/env bash
# The GPU tests, then the benchmarks, on a host with no network. Arguments go to benchmarks/run.py.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if compgen -G 'wheelhouse/*.whl' >/dev/null; then
    "$python" -m pip install --quiet --no-index --no-deps --upgrade --target build/gpu-site wheelhouse/*.whl
fi
export PYTHONPATH="$PWD:$PWD/build/gpu-site${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
"$python" -c 'import torch; print("GPU:", torch.cuda.get_device_name() if torch.cuda.is_available() else "none")'

# These use the GPU if there is one. A failure must not cost the benchmarks their turn.
status=0
"$python" -m pytest -q tests/test_{kernels,losses,generate,export,precision,injections,lexicon}.py || status=$?
"$python" benchmarks/run.py --json "$@" || status=$?
exit "$status"
