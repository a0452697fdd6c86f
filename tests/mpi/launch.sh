# shellcheck shell=bash disable=SC2154 # ci/lib.sh sets root and cache
# Builds and starts a program under each MPI library, with every message going through libfabric.
# LIBRARY is openmpi, openmpi-btl (the same, with one-sided operations on its ofi BTL), mpich or intel.

mpich=$cache/mpich-5.0/env
intel=$cache/intel-mpi-2021.19/env

# The third package is the libfabric that the first depends on. The headers' own dependency is
# on a run-time release whose libfabric PyPI does not have, hence --no-deps.
install_intel_mpi() {
	"$root/ci/need" venv
	python3 -m venv env
	env/bin/pip install -q --no-deps --only-binary :all: impi-rt==2021.19.3 impi-devel==2021.19.0 modified-libfabric==2.6.14
}

# compile_mpi LIBRARY PROGRAM SOURCE...
compile_mpi() {
	local compile=(-O2 -Wall -Wextra -Werror -pthread -rdynamic "${@:3}" -ldl -o "$2")
	mkdir -p "${2%/*}"
	case $1 in
	openmpi*)
		"$root/ci/need" mpi
		mpicc.openmpi "${compile[@]}"
		;;
	mpich)
		# Debian 12's MPICH is built on UCX alone.
		cached mpich-5.0 "Downloading MPICH" conda_install 'mpich=5.0.*=h*' libfabric=2.6.0
		cc "${compile[@]}" -I"$mpich/include" -L"$mpich/lib" -Wl,-rpath,"$mpich/lib" -lmpi
		;;
	intel)
		cached intel-mpi-2021.19 "Downloading Intel MPI" install_intel_mpi
		cc "${compile[@]}" -I"$intel/include" -L"$intel/lib" -Wl,-rpath,"$intel/lib" -lmpi
		;;
	*) usage ;;
	esac
}

# rank_settings LIBRARY PROVIDER: prints one rank's environment, a line for each variable.
rank_settings() {
	case $1 in
	openmpi*) printf '%s\n' OMPI_MCA_{mtl_ofi,opal_common_ofi}_provider_include="$2" ;;
	intel) echo "FI_PROVIDER_PATH=+$root/target/release/librustverbs_fi.so" ;;
	esac
	echo "FI_PROVIDER=$2"
	# Stock needs a smaller CQ than rxm asks for.
	[[ $2 != verbs* ]] || echo FI_UNIVERSE_SIZE=16
}

# launch_mpi LIBRARY 'PROGRAM [ARGUMENT...]' RANK...
# Each RANK is that rank's provider, which may be followed by settings of its own.
launch_mpi() {
	local library=$1 program launcher ranks=() rank words settings
	read -ra program <<<"$2"
	case $library in
	openmpi*)
		launcher=(mpirun.openmpi --allow-run-as-root --oversubscribe --mca plm isolated --mca pml cm --mca mtl ofi)
		if [[ $library == *btl ]]; then
			launcher+=(--mca btl 'self,ofi' --mca osc rdma)
		else
			launcher+=(--mca btl self --mca osc '^rdma,ucx')
		fi
		;;
	mpich) launcher=(env MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 "$mpich/bin/mpiexec") ;;
	intel)
		launcher=(env "I_MPI_ROOT=$intel" "LD_LIBRARY_PATH=$intel/lib" "PATH=$intel/bin:$PATH" I_MPI_FABRICS=ofi
			I_MPI_DEBUG=1 I_MPI_PIN=0 "$intel/bin/mpiexec")
		;;
	esac
	for rank in "${@:3}"; do
		read -ra words <<<"$rank"
		mapfile -t settings < <(rank_settings "$library" "${words[0]}")
		ranks+=(: -n 1 env "${settings[@]}" "${words[@]:1}" "${program[@]}")
	done
	timeout -k 5 "${RUSTVERBS_CASE_TIMEOUT:-300}" "${launcher[@]}" "${ranks[@]:1}"
}
