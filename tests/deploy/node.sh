#!/bin/sh
# Runs a command where a kubelet can run without touching the machine: in namespaces and control
# groups of its own, with no way out of its network. Usage: node.sh FOLDER COMMAND...
set -eu
folder=$1
name=$(basename "$folder")

if [ $$ != 1 ]; then
    groups=$(awk -F: -v name="$name" '$2 != "" && $2 !~ /^name=/ {print "/sys/fs/cgroup/" $2 $3 "/" name}' /proc/self/cgroup)
    [ -n "$groups" ] || groups=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/$name
    trap 'find $groups -depth -type d -exec rmdir {} +' EXIT
    mkdir $groups
    (
        for group in $groups; do
            for file in cpuset.cpus cpuset.mems; do
                [ ! -e "$group/$file" ] || cat "$group/../$file" > "$group/$file"
            done
            echo 0 > "$group/cgroup.procs"
        done
        exec unshare --net --pid --uts --ipc --cgroup --mount-proc --kill-child sh "$0" "$@"
    )
    exit
fi

shift
hierarchies=$(awk -F: '$2 != "" && $2 !~ /^name=/ {print $2}' /proc/self/cgroup)
umount --recursive /sys/fs/cgroup
mount -t sysfs none /sys
if [ -n "$hierarchies" ]; then
    mount -t tmpfs none /sys/fs/cgroup
    for each in $hierarchies; do
        mkdir "/sys/fs/cgroup/$each"
        mount -t cgroup -o "$each" none "/sys/fs/cgroup/$each"
    done
else
    mount -t cgroup2 none /sys/fs/cgroup
fi

for each in /run /var/lib /var/log /opt; do
    mkdir -p "$folder/own$each"
    mount --bind "$folder/own$each" $each
done
mount -t tmpfs none /dev/shm
mount --make-rshared /

# The kubelet insists on these settings of the whole machine, so it is shown files that have them.
for each in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p "$folder")
    echo "${each#*=}" > "$file"
    mount --bind "$file" "/proc/sys/${each%=*}"
done
# A user namespace can mount /proc only while some mount of it is not covered.
mkdir /run/proc
mount -t proc none /run/proc

hostname node
ip link set lo up
ip link add pods type bridge
ip address add 10.88.0.1/24 dev pods
ip link set pods up
"$@" &
wait $!
