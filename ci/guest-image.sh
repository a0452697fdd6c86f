# shellcheck shell=bash
# Makes what a guest boots: Debian's kernel, unpacked but not installed, and an
# initramfs of busybox, a few modules and ci/guest-init.
# shellcheck disable=SC2154 # $root and $cache are lib.sh's

guest_modules=(virtio_pci virtio_console virtio_net 9pnet_virtio 9p overlay
	crc32_generic dummy sch_netem ib_uverbs rdma_ucm rdma_rxe)

unpack_guest_kernel() {
	local package version module count=10
	package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
	[[ -n $package ]] || die "apt offers no linux-image-amd64: the guest needs Debian on x86-64"
	apt-get -o APT::Sandbox::User=root download "$package" busybox-static
	for package in *.deb; do dpkg -x "$package" tree; done
	[[ -e tree/lib ]] || ln -s usr/lib tree/lib
	version=$(ls tree/lib/modules)
	PATH=$PATH:/usr/sbin:/sbin
	depmod -b tree "$version"

	mkdir -p initramfs/{bin,modules}
	mv tree/boot/vmlinuz-* vmlinuz
	find tree -type f -path '*/bin/busybox' -exec cp {} initramfs/bin \;
	# Numbered, so that loading them by name is loading them in dependency order.
	for module in $(modprobe -d tree -S "$version" -C /dev/null -a --show-depends "${guest_modules[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		count=$((count + 1))
		xz -dcf "$module" >"initramfs/modules/$count-$(basename "$module" .xz)"
	done
	rm -rf tree ./*.deb
}

# guest_image DIRECTORY: puts vmlinuz and initramfs there.
guest_image() {
	local name
	name=guest-$(cksum <<<"${guest_modules[*]}" | cut -d' ' -f1)
	cached "$name" "Downloading and unpacking a kernel for the guest" unpack_guest_kernel
	ln -s "$cache/$name/vmlinuz" "$1/vmlinuz"
	cp "$root/ci/guest-init" "$1/init"
	{
		(cd "$cache/$name/initramfs" && find . | cpio --quiet -o -H newc)
		echo init | cpio --quiet -o -H newc -D "$1"
	} >"$1/initramfs"
}
