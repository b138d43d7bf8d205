# shellcheck shell=bash
# Another C library and another preloaded library, for the exec hook to meet.
debian musl-tools fakeroot
