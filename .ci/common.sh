# What .ci/run and .ci/slow share. They source it in the project's top folder.
# shellcheck shell=bash

if ((EUID != 0)); then
    echo "$0 needs root, for packages and network namespaces. .ci/quick needs none." >&2
    exit 2
fi
export CI=true

step() { printf '\n=== [%d s] %s\n' "$SECONDS" "$*"; }

skipped=()
skip() {
    echo "SKIPPED $1" >&2
    skipped+=("$1")
}

install_packages() {
    step Packages
    # These are for .ci/build-package and .ci/check-validator.
    local shared=(bzip2 dpkg-dev init-system-helpers iproute2 nftables passwd systemd util-linux xz-utils)
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${shared[@]}" "$@" >/dev/null
}

finish() {
    step Passed
    local check
    for check in "${skipped[@]}"; do echo "SKIPPED $check"; done
}
