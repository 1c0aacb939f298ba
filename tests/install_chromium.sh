#!/bin/sh
# The report is tested in a real Chromium. Install one if there is none.
set -eu
for name in "${CHROMIUM:-chromium}" chromium-browser google-chrome; do
    if command -v "$name" >/dev/null; then exit 0; fi
done
if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium >/dev/null
else
    echo "No Chromium found, so the browser test will be skipped." >&2
    echo "Install one (on Debian: sudo apt-get install chromium), or set CHROMIUM to its path." >&2
fi
