#!/bin/sh
# dm_control renders through OSMesa where there is no screen. Install it if it is missing.
set -eu
if [ "$(uname)" != Linux ] || PATH="$PATH:/sbin" ldconfig -p | grep -q libOSMesa; then exit 0; fi
if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends libosmesa6 >/dev/null
else
    echo "No OSMesa found, so the tests that render dm_control will be skipped." >&2
    echo "Install it (on Debian: sudo apt-get install libosmesa6)." >&2
fi
