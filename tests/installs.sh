#!/bin/sh
# Install the last commit from a wheel and from git, and run the main job outside the checkout.
# Dependencies come from the Python that is given, so that torch is not downloaded again.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
python=${1:-$root/.venv/bin/python}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
packages='import sysconfig; print(sysconfig.get_path("purelib"))'

git clone --quiet "$root" "$work/source"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$work" "$work/source"
for source in "$work"/*.whl "git+file://$work/source"; do
    cd "$(mktemp -d -p "$work")"
    "$python" -m venv --without-pip venv
    "$python" -m pip --python venv/bin/python install --quiet --no-deps "$source"
    "$python" -c "$packages" > "$(venv/bin/python -c "$packages")/dependencies.pth"
    venv/bin/python -c 'import statemetric, sys; assert statemetric.__file__.startswith(sys.prefix)'
    venv/bin/statemetric compare CartPole-v1 --pixels 24 --frame-stack 2 --methods pca,salient \
        --steps 300 --seeds 1 --agents 1 --workers 1 --out result
    venv/bin/statemetric export result/encoders/salient --out encoder.onnx
    grep -q 'id="explorer"' result/report.html
    test -s encoder.onnx
    echo "$source works."
done
