# shellcheck shell=bash
# Makes what a guest boots: the distribution's kernel, unpacked but not installed,
# and an initramfs of busybox, a few modules and ci/guest-init.
# shellcheck disable=SC2154 # $root and $cache are lib.sh's

guest_modules=(virtio_pci virtio_console virtio_net 9pnet_virtio 9p overlay
	crc32_generic dummy sch_netem ib_uverbs rdma_ucm)

# dependencies PATTERN PACKAGE...: those whose names begin with the pattern.
dependencies() {
	apt-cache depends "${@:2}" 2>/dev/null | awk -v wanted="^($1)" '$1 ~ /Depends:/ && $2 ~ wanted { print $2 }'
}

unpack_packages() {
	local package
	apt-get -o APT::Sandbox::User=root download "$@"
	for package in *.deb; do dpkg -x "$package" tree; done
	rm ./*.deb
}

# Debian has its modules in the image's package, and Ubuntu in two others.
unpack_kernel() {
	local packages
	mapfile -t packages < <(dependencies 'linux-image|linux-modules' "$(. /etc/os-release &&
		if [[ "$ID ${ID_LIKE:-}" == *ubuntu* ]]; then echo linux-image-generic; else echo linux-image-amd64; fi)")
	((${#packages[@]})) || die "apt offers no kernel: the guest needs Debian or Ubuntu on x86-64"
	mapfile -t -O "${#packages[@]}" packages < <(dependencies 'linux-modules|linux-binary' "${packages[@]}")
	unpack_packages "${packages[@]}" busybox-static
	[[ -e tree/lib ]] || ln -s usr/lib tree/lib
}

# Debian's kernel leaves Soft-iWARP out, but its source and header packages build it.
build_siw() {
	local release=$1 series headers
	series=$(cut -d. -f1,2 <<<"$release")
	mapfile -t headers < <(dependencies 'linux-headers|linux-kbuild' "linux-headers-$release")
	unpack_packages "linux-source-$series" "linux-headers-$release" "${headers[@]}"
	headers=("$PWD/tree/usr/src/linux-headers-$release")
	sed -i "s| /usr/src/| $PWD/tree/usr/src/|" "${headers[0]}/Makefile"
	tar -xf "tree/usr/src/linux-source-$series.tar.xz" --strip-components=4 \
		"linux-source-$series/drivers/infiniband/sw/siw"
	make -j"$(nproc)" -C "${headers[0]}" "M=$PWD/siw" CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
	mv siw/siw.ko "tree/lib/modules/$release/kernel"
	rm -r siw
}

# make_guest_image MODULE...
make_guest_image() {
	local release module count=10
	unpack_kernel
	release=$(ls tree/lib/modules)
	if [[ " $* " == *" siw "* && -z $(find tree/lib/modules/ -name 'siw.ko*') ]]; then build_siw "$release"; fi
	PATH=$PATH:/usr/sbin:/sbin
	depmod -b tree "$release"

	mkdir -p initramfs/{bin,modules}
	cp tree/boot/vmlinuz-* vmlinuz
	find tree -type f -path '*/bin/busybox' -exec cp {} initramfs/bin \;
	# Numbered, so that loading them by name is loading them in dependency order.
	for module in $(modprobe -d tree -S "$release" -C /dev/null -a --show-depends "$@" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		count=$((count + 1))
		case $module in
		*.zst) zstd -dc "$module" ;;
		*) xz -dcf "$module" ;;
		esac >"initramfs/modules/$count-$(basename "${module%.ko*}").ko"
	done
	rm -rf tree
}

# fetch_guest_image DEVICE: sets $image to its directory in the cache.
fetch_guest_image() {
	local name activity modules=("${guest_modules[@]}")
	case $1 in
	rxe) modules+=(rdma_rxe) activity="Downloading and unpacking a kernel for the guest" ;;
	siw) modules+=(crc32c_generic siw) activity="Building Soft-iWARP for the guest, about a minute" ;;
	*) die "RUSTVERBS_GUEST_DEVICE is '$1'; it takes rxe or siw" ;;
	esac
	name=guest-$(cksum <<<"${modules[*]}" | cut -d' ' -f1)
	cached "$name" "$activity" make_guest_image "${modules[@]}"
	image=$cache/$name
}

# guest_image DEVICE DIRECTORY: puts vmlinuz and initramfs there.
guest_image() {
	local image
	fetch_guest_image "$1"
	ln -s "$image/vmlinuz" "$2/vmlinuz"
	cp "$root/ci/guest-init" "$2/init"
	{
		(cd "$image/initramfs" && find . | cpio --quiet -o -H newc)
		echo init | cpio --quiet -o -H newc -D "$2"
	} >"$2/initramfs"
}
