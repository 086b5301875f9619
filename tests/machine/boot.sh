#!/usr/bin/env bash
# Boots Debian's kernel under QEMU, with systemd and cgroup v2, and runs checks.py inside.
# The guest has the wheel and the shipped units, and no network.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=$1
root=$folder/root

if [ ! -e "$root/opt/allotd/.venv/bin/pip" ]; then
    rm -rf "$root"
    mkdir -p "$folder"
    mmdebstrap --quiet --variant=minbase --aptopt='Dir::Etc::Parts "/etc/apt/apt.conf.d"' \
        --include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,python3-venv \
        bookworm "$root"
    chroot "$root" python3 -m venv /opt/allotd/.venv
    chroot "$root" useradd --system allotd
fi

rm -rf "$folder/source"
mkdir "$folder/source"
wheel=$(.venv/bin/python -c "from tests.release.wheel import *; print(build(Path('$folder/source')))")
# pip runs out here, where it can reach the packages.
site=$root/opt/allotd/.venv/lib/python3.11/site-packages
/usr/bin/python3 -m venv "$folder/pip"
"$folder/pip/bin/pip" install --quiet --quiet --upgrade --target "$site" "$wheel"
sed '1c #!/opt/allotd/.venv/bin/python' "$site/bin/allotd" > "$root/opt/allotd/.venv/bin/allotd"
chmod +x "$root/opt/allotd/.venv/bin/allotd"

cp docs/systemd/*.service tests/machine/checks.service "$root/etc/systemd/system/"
cp tests/machine/checks.py tests/support/nvml.py "$root/opt/allotd/"
chroot "$root" systemctl enable --quiet checks.service
rm -f "$folder/disk"
mkfs.ext4 -q -d "$root" "$folder/disk" 4G

# It is emulated, which works inside another virtual machine too.
timeout 1800 qemu-system-x86_64 -accel tcg -cpu max -smp 4 -m 4G -nic none \
    -display none -monitor none -serial "file:$folder/console" \
    -drive "file=$folder/disk,format=raw,if=virtio" \
    -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
    -append "root=/dev/vda rw console=ttyS0 quiet"
sed -n 's/.*check: //p' "$folder/console"
grep -q "check: all passed" "$folder/console" || { tail -40 "$folder/console"; exit 1; }
