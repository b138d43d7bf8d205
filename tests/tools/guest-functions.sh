# shellcheck shell=bash disable=SC2154  # tests/tools/guest sets `system`
# What a script can call on the emulated machine.

# Exports an empty directory over the loopback, and mounts it at /mnt.
serve-nfs() {
  local PATH=$system/usr/sbin:/usr/sbin:$PATH
  mkdir -p /run/export /var/lib/nfs/v4recovery
  touch /var/lib/nfs/etab
  mount -t tmpfs none /run/export
  mount -t nfsd none /proc/fs/nfsd
  exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/run/export
  rpc.mountd --no-nfs-version 3
  rpc.nfsd --no-nfs-version 3 --grace-time 10 2
  echo Y >/proc/fs/nfsd/v4_end_grace
  mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /mnt
}
