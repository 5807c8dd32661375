#!/usr/bin/env bash
# Builds the wheel once, and tests it as installed under other Pythons and TensorFlows. Needs uv.
#
#   tools/test_versions.sh                  the oldest: Python 3.9 and TensorFlow 2.18
#   tools/test_versions.sh oldest newest    also Python 3.13 and the newest TensorFlow
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# What differs between versions: the kernel's binding, each op's graph, what is stored, and readers.
tests=(
  tests/deployment tests/ops/test_every_op.py tests/tokenizers/test_hard_inputs.py
  tests/cli/test_run.py tests/cli/test_inputs.py tests/reading/test_formats.py
  tests/loading/test_epochs.py tests/loading/test_upgrades.py
)

TFPP_REQUIRE_KERNEL=1 uv build --quiet --wheel --out-dir "$work" "$root"
# In the checkout, its own tfpp/ would hide the wheel's.
cp -r "$root"/{tests,configs,examples,LICENSE,pyproject.toml} "$work"
cd "$work"

status=0
for target in "${@:-oldest}"; do
  case $target in
    oldest) python=3.9 tensorflow='tensorflow==2.18.*' ;;
    newest) python=3.13 tensorflow=tensorflow ;;
    *) echo "usage: $0 [oldest] [newest]" >&2 && exit 2 ;;
  esac
  uv venv --quiet --python "$python" "$target"
  # The oracles' pinned versions do not run on Python 3.9, and these tests do not depend on them.
  uv pip install --quiet --python "$target" "$(echo ./*.whl)[array_record,biogpt,zstd]" "$tensorflow" \
    pillow pytest regex tiktoken 'tokenizers<1' transformers
  echo "$("$target/bin/python" --version), $(uv pip freeze --quiet --python "$target" | grep '^tensorflow==')"
  "$target/bin/python" -m pytest -q -m "not exhaustive" "${tests[@]}" || status=1
done
exit $status
