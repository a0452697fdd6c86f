# shellcheck shell=bash disable=SC2154 # benches/run sets root, preload and profiles
# What each section of benches/run executes. Each prints lines of "CONTENDER METRIC VALUE".

providers=(rustverbs stock-1.17 stock-2.6)
contenders=("${providers[@]}" raw)
five_workloads=({single,window,inject,dgram,idle}/{domain,safe})
rdm_stacks=(rustverbs rustverbs+rxm stock+rxm-1.17 stock+rxm-2.6 ucx)
seven_workloads=(tagged-{single,window,inject,unexpected,large,deep,idle}/{domain,safe})
# Its cheapest path: one poll takes a window, a large message is read in place, and no timer runs.
ucx_settings=('UCX_TLS=rc_verbs,ud_verbs' UCX_RC_VERBS_RX_MAX_POLL=32 UCX_RNDV_SCHEME=get_zcopy UCX_RNDV_THRESH=65536
	UCX_MEMTYPE_CACHE=n UCX_KEEPALIVE_INTERVAL=inf UCX_LOG_LEVEL=error)

# as CONTENDER COMMAND...: CONTENDER is rustverbs, stock, raw or ucx; then +rxm for that layer and
# +uncached for stock without its registration cache; then a release, unless it is 1.17.
as() {
	local release=1.17 layer='' settings
	[[ $1 != *+rxm* ]] || layer=';ofi_rxm'
	settings=(FI_PROVIDER="verbs$layer")
	[[ $1 != *-* ]] || release=${1#*-}
	[[ $1 != rustverbs* ]] ||
		settings=(FI_PROVIDER="rustverbs$layer" FI_PROVIDER_PATH="$root/target/release")
	# Stock needs the smaller universe to fit rxm's CQ in Soft-RoCE; both get it.
	[[ -z $layer ]] || settings+=(FI_UNIVERSE_SIZE=16)
	[[ $1 != *+uncached* ]] || settings+=(FI_MR_CACHE_MAX_COUNT=0)
	[[ $1 != ucx ]] || settings=("${ucx_settings[@]}")
	# No name server: nothing here resolves a service, and it would listen on every interface.
	"${launch:-command}" "$root/ci/libfabric" "$release" env -u FI_PROVIDER_PATH LD_PRELOAD="$preload" \
		FI_VERBS_DGRAM_USE_NAME_SERVER=0 "${settings[@]}" "${@:2}"
}

# bench_as CONTENDER MEASURE JOB...: runs the program, under ${tool[@]} if that is set.
bench_as() {
	local program=("$root/target/bench/bench")
	[[ $1 != raw ]] || program+=(--raw)
	[[ $1 != ucx ]] || program=("$root/target/bench/ucx/bench")
	as "$1" timeout 900 "${tool[@]}" "${program[@]}" "${@:2}" | sed "s/^/$1 /"
}

# count CONTENDER JOB...
count() {
	local dumps=$profiles/$1 dump job
	# valgrind has no userfaultfd for stock's cache, and says so at length.
	local tool=(env FI_MR_CACHE_MONITOR=disabled valgrind -q --tool=callgrind --fair-sched=yes --instr-atstart=no
		--collect-atstart=no --compress-strings=no --callgrind-out-file="$dumps/dump")
	mkdir -p "$dumps"
	bench_as "$1" instructions "${@:2}"
	for dump in "$dumps"/dump.*; do
		awk -f "$root/benches/callgrind.awk" "$dump" | sed "s/^/$1 /"
		job=$(awk '/Client Request:/ { print $5 }' "$dump")
		mv "$dump" "$dumps/${job//\//-}"
	done
	rm "$dumps/dump"
}

# interleave RUNS 'CONTENDER...' COMMAND [ARGUMENT...]: the contenders take turns.
interleave() {
	local run contender
	for ((run = 0; run < ${BENCH_RUNS:-$1}; run++)); do
		for contender in $2; do
			"$3" "$contender" "${@:4}"
		done
	done
}

section_instructions() { BENCH_RUNS=1 interleave 1 "${contenders[*]}" count "${five_workloads[@]}"; }

section_quick() { BENCH_RUNS=1 interleave 1 'rustverbs stock-1.17' count "${five_workloads[@]}"; }

section_tagged() { BENCH_RUNS=1 interleave 1 "${rdm_stacks[*]}" count "${seven_workloads[@]}"; }

section_quick-tagged() { count rustverbs "${seven_workloads[@]}"; }

section_tagged-scale() {
	count rustverbs tagged-peers/domain/{10,10000} tagged-{deep,backlog}/domain/{1,100000}
	interleave 3 rustverbs bench_as peers tagged-peers/domain/1000
	interleave 3 rustverbs bench_as peers tagged-peers/domain/10000
	bench_as rustverbs addresses tagged-single/domain/100000
}

section_memory() { BENCH_RUNS=1 interleave 1 "${rdm_stacks[*]}" bench_as endpoints tagged-single/domain/16; }

# The default device poses as Soft-RoCE, on which the larger sizes would be registered.
section_copies() {
	SIMNIC_PROFILE=mlx5 interleave 7 rustverbs bench_as copies tagged-{unregistered,cold}/domain/{65536,262144,1048576}
}

# The sizes on either side of each change of protocol.
section_thresholds() { interleave 9 rustverbs bench_as time tagged-unregistered/domain/{68,69,16384,16385,131072,131073}; }

section_registration() {
	interleave 7 'rustverbs stock+uncached-1.17 stock+uncached-2.6' bench_as register single/domain
	interleave 5 'rustverbs rustverbs+rxm stock+rxm-1.17 stock+rxm+uncached-1.17' \
		bench_as time tagged-unregistered/domain/{262144,1048576}
}

section_time() { interleave 9 "${contenders[*]}" bench_as time {single,window}/{domain,safe}; }

section_threads() { interleave 21 "${contenders[*]}" bench_as threads window/safe; }

section_more() { interleave 15 "${contenders[*]}" bench_as time {window,more}/domain; }

section_device() { BENCH_RUNS=1 interleave 1 "${contenders[*]}" bench_as device {inject,more}/domain; }

section_sources() { count rustverbs {shared,fromconn,shared-from,dgram,dgram-from}/{domain,safe}/10; }

section_scale() {
	local job
	count rustverbs {fromconn,shared-from}/domain/{10,10000} dgram-from/domain/{10,100000}
	BENCH_RUNS=1 interleave 1 "${providers[*]}" count shared/domain/{10,10000} dgram/domain/{10,100000}
	# A process for each, so that none finds memory that another left free.
	for job in shared/domain/{1000,10000} dgram{,-ranks}/domain/{10000,100000}; do
		interleave 5 "${providers[*]}" bench_as peers "$job"
	done
}

first_getinfo() {
	local before
	before=$(dmesg 2>/dev/null | wc -l) || before=
	bench_as "$1" getinfo single/safe
	# Reading the kernel log may take a privilege that the user lacks.
	[[ -z $before ]] || echo "$1 log-lines $(($(dmesg | wc -l) - before))"
}

section_getinfo() {
	local both='rustverbs stock-1.17 rustverbs-2.6 stock-2.6'
	# The first turn brings the libraries into the page cache.
	BENCH_RUNS=1 interleave 1 "$both" first_getinfo >/dev/null
	interleave 7 "$both" first_getinfo
}

# fabtest CONTENDER NAME COMMAND...: prints microseconds a transfer for each size.
fabtest() {
	local address=$fabtest_address port=$((fabtest_port++)) server
	launch='exec' as "$1" timeout 60 "${@:3}" -s "$address" -B "$port" >/dev/null &
	server=$!
	until [[ $(rdma resource show cm_id state LISTEN) == *":$port "* ]]; do
		kill -0 "$server" 2>/dev/null || die "the server of $2 on $1 did not start"
		sleep 0.2
	done
	as "$1" timeout 60 "${@:3}" -s "$address" -P "$port" "$address" |
		awk -v key="$1 us/$2" '/^[0-9]/ { print key "/" $1, $(NF - 1) }' || kill "$server"
	wait "$server" || die "$2 failed on $1"
}

fabtests_as() {
	local sizes options
	for sizes in '-S l:8,4096 -I 1000 -w 100' '-S l:65536,1048576,4194304 -I 8 -w 2'; do
		read -ra options <<<"$sizes -W 8"
		if [[ $1 != stock-* ]]; then
			fabtest "$1" tagged-latency fi_rdm_tagged_pingpong "${options[@]}"
			fabtest "$1" tagged-stream fi_rdm_tagged_bw "${options[@]}"
		fi
		[[ $1 != *+rxm* ]] || continue
		fabtest "$1" msg-latency fi_msg_pingpong "${options[@]}"
		fabtest "$1" msg-stream fi_msg_bw "${options[@]}"
		fabtest "$1" rma-stream fi_rma_bw -e msg -o write "${options[@]}"
	done
}

# fabtests 2.1 does not run on libfabric 1.17.
section_fabtests() {
	local fabtest_port=20000 fabtest_address
	fabtest_address=$(as stock-1.17 fi_info -t FI_EP_MSG -a FI_SOCKADDR_IN -v |
		sed -n 's|.*src_addr: fi_sockaddr_in://\(.*\):.*|\1|p' | sed -n 1p)
	interleave 5 'rustverbs-2.6 stock-2.6 stock+rxm-2.6' fabtests_as
}

# mpi_as LIBRARY+CONTENDER
mpi_as() {
	local provider=rustverbs
	[[ $1 != *+stock ]] || provider='verbs;ofi_rxm'
	launch_mpi "${1%+*}" "$root/target/bench/${1%+*}" "$provider" "$provider" | sed -n "s|^us/|$1 &|p"
}

section_mpi() {
	export FI_PROVIDER_PATH=$root/target/release
	interleave 5 "$(echo {openmpi,mpich}+{rustverbs,stock})" mpi_as
}
