"""Machines of a test's own. Each has its own network, name, boot id, monotonic clock, /mnt and /dev/shm."""

import glob
import shutil
import subprocess
import uuid

import pytest
from support import command

UNSHARE = ["unshare", "--net", "--mount", "--uts", "--time"]
THROTTLE = "tc qdisc add dev wire root tbf rate 400kbit burst 9k limit 99k"
SET_UP = """
set -e
mount -t tmpfs none /mnt
mount -t tmpfs none /dev/shm
echo "$1" > /mnt/boot_id
mount --bind /mnt/boot_id /proc/sys/kernel/random/boot_id
echo "$0" > /proc/sys/kernel/hostname
ip link set lo up
# What a killed service has left in its socket still goes out, so there must be little room.
echo 4096 16384 32768 > /proc/sys/net/ipv4/tcp_wmem
echo ready
read -r _
"""


def need_namespaces():
    if not all(map(shutil.which, ["ip", "tc", "unshare", "nsenter"])):
        pytest.skip("iproute2 or util-linux is not installed")
    probe = f"ip link add name wire type veth peer name other && {THROTTLE}"
    done = subprocess.run([*UNSHARE, "sh", "-c", probe], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"network namespaces cannot be made here: {done.stderr.strip()}")


def clock_off_by(seconds):
    """The variables that move a process's time of day."""
    found = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1") or pytest.skip("libfaketime is not installed")
    return {
        "LD_PRELOAD": found[0],
        "FAKETIME": f"{seconds:+}",
        "FAKETIME_DONT_FAKE_MONOTONIC": 1,
        "FAKETIME_FORCE_MONOTONIC_FIX": 0,
    }


class Machine:
    def __init__(self, name, uptime=0):
        self.name = name
        words = [*UNSHARE, f"--monotonic={uptime}", "sh", "-c", SET_UP, name, str(uuid.uuid4())]
        self._holder = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._holder.stdout.readline() == "ready\n"
        self.pid = self._holder.pid
        clock = f"--time=/proc/{self.pid}/ns/time_for_children"
        self.inside = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", clock]

    def run(self, *words, **options):
        return command(*self.inside, *words, **options)

    def connect(self, other, network):
        """Lays a cable, which here has the other's name and there is `wire`. Returns the other's address."""
        self.run(
            "ip",
            "link",
            "add",
            "name",
            other.name,
            "type",
            "veth",
            "peer",
            "name",
            "wire",
            "netns",
            other.pid,
        )
        for machine, device, number in (self, other.name, 1), (other, "wire", 2):
            machine.run("ip", "address", "add", f"10.9.{network}.{number}/24", "dev", device)
            machine.run("ip", "link", "set", device, "up")
        return f"10.9.{network}.2"

    def bytes_sent(self):
        with open(f"/proc/{self.pid}/net/dev") as devices:
            return next(int(line.split()[9]) for line in devices if "wire:" in line)

    def close(self):
        self._holder.communicate()
