# shellcheck shell=bash
# Another C library, another ninja and another preloaded library, for the exec hook to meet.
debian musl-tools samurai fakeroot
