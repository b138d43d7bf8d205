# shellcheck shell=bash
# What the action's scripts and the release's share. They keep to what macOS has, which is bash 3.2 and BSD's tools.
# On Windows they run in Git Bash.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# All that the binary is made from.
sources=(Cargo.lock Cargo.toml cmake jobserver-broker shim)
if command -v sha256sum >/dev/null; then sha256=(sha256sum); else sha256=(shasum -a 256); fi

refuse() {
  echo "::error::ramjob: $1"
  exit 1
}

# Prints the SHA-256 of standard input.
checksum() {
  "${sha256[@]}" | cut -c 1-64
}

# manifest_value KEY: prints the first value of that name in Cargo.toml, such as the version.
manifest_value() {
  awk -F '"' -v start="$1 = " '$1 == start { print $2; exit }' "$checkout/Cargo.toml"
}

# Prints each source file with its checksum, the same on every system. Git Bash marks each name with a `*`.
list_sources() {
  (cd "$checkout" && find "${sources[@]}" -type f -print0 | LC_ALL=C sort -z | xargs -0 "${sha256[@]}") |
    sed 's/ \*/  /'
}
