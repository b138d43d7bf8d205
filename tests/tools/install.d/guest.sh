# shellcheck shell=bash disable=SC2154  # `tools` is set by the script that sources this one
# What tests/tools/guest boots: Debian's kernel, and an NFS server that must not start on this machine.

guest_system() {
  local kernel
  kernel=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" {print $2; exit}')
  unpacked_debian guest "$kernel" nfs-kernel-server
  [ -e "$tools/guest/lib/modules" ] || ln -s usr/lib "$tools/guest/lib"
  /sbin/depmod -b "$tools/guest" "${kernel#linux-image-}"
}

debian qemu-system-x86 busybox-static kmod libevent-core-2.1-7 libtirpc3 libwrap0 libsqlite3-0 netbase
once guest guest_system
