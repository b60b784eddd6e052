#!/bin/sh
# Copies uPlot from npm into static/uplot: the newest release, or the version given. Run tests/ui afterwards.
set -eu
target=$(cd "$(dirname "$0")" && pwd)/static/uplot
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
archive=$(npm pack --silent "uplot@${1:-latest}")
tar -xzf "$archive"
mkdir -p "$target"
cp package/LICENSE package/dist/uPlot.esm.js package/dist/uPlot.min.css "$target"
basename "$archive" .tgz >"$target/VERSION"
