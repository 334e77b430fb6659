# shellcheck shell=bash
# Sourced by the commands behind ./dev, which run in the root of the checkout.
set -euo pipefail
shopt -s nullglob globstar

# The folder of a build: release, checked, threads, fuzz, portable or image. `stores` is the release build
# with its state in Postgres.
build_folder() {
    if [[ $1 == release || $1 == stores ]]; then echo build; else echo "build/$1"; fi
}

# configure BUILD
configure() {
    local folder options=()
    folder=$(build_folder "$1")
    [[ $1 != portable || ! vendor/portable.txt -nt $folder/build.ninja ]] || rm -rf "$folder"
    [[ ! -e $folder/build.ninja ]] || return 0
    [[ $1 != fuzz ]] || options=(-DCMAKE_C_COMPILER=clang)
    [[ $1 != portable ]] || options=(-DMOONTAIL_BUILD=release "-DCMAKE_PREFIX_PATH=$(vendor/install portable)")
    cmake -S . -B "$folder" -G Ninja "-DMOONTAIL_BUILD=$1" "${options[@]}" >/dev/null
}

# build BUILD [TARGET...]: silent but for a progress line on a terminal, and errors.
build() {
    local ninja=(ninja -C "$(build_folder "$1")" -k 20 -j "$(nproc)" "${@:2}")
    vendor/install debian build
    configure "$1"
    if [[ -t 2 ]]; then
        "${ninja[@]}" >&2
    else
        "${ninja[@]}" --quiet 2>&1 | sed -E '/^(-- |ninja: (no work|Entering))/d' >&2
    fi
}

# Makes $scratch, a temporary folder that goes when the command ends. Others may enter it, since
# Postgres runs as another user when we are root.
make_scratch() {
    scratch=$(mktemp -d -t moontail.XXXX)
    chmod 711 "$scratch"
    trap 'rm -rf "$scratch"' EXIT
}
