#!/bin/sh
# Leaves the running VM $1 as a libvirtd does that dies before it has recorded QEMU's process, and kills libvirtd.
# The real moment lasts a few milliseconds.
set -e
cd /run/libvirt/qemu
daemon=$(cat driver.pid)
kill -STOP "$daemon"
kill -KILL "$(cat "hostler-$1.pid")"
sed -i "s/^<domstatus .*/<domstatus state='paused' reason='starting up' pid='0'>\n  <job type='none' async='start' flags='0x1'\/>/" "hostler-$1.xml"
kill -KILL "$daemon"
