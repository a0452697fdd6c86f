# Reads one uncompressed callgrind dump of the benchmark, and prints instructions a message:
# "total" is everything under the program's calls into libfabric, a provider, UCX or a driver,
# and "own" is that less the calls into the driver.

function is_driver(object) { return object ~ /\/lib(simnic|rxe|mlx[45]|efa|hns|mana)[.-]|-rdmav[0-9]+\.so/ }
function is_program(object) { return object ~ /\/bench$/ }
function is_fabric(object) { return object ~ /\/lib(fabric\.so|rustverbs|ucp\.so)[^\/]*$/ }

/^desc: Trigger: Client Request:/ { job = $5; messages = $6 }
/^ob=/ { caller = substr($0, 4) }
/^cob=/ { callee = substr($0, 5) }
# The line after a call holds its inclusive cost. A callee with no object is in the caller's.
/^calls=/ {
	getline
	if (is_program(caller) && (is_fabric(callee) || is_driver(callee)))
		total += $2
	if (!is_driver(caller) && is_driver(callee))
		driver += $2
	callee = ""
}

END {
	if (!total || !driver) {
		print FILENAME ": no call into a known driver was counted" >"/dev/stderr"
		exit 1
	}
	printf "own/%s %.2f\ntotal/%s %.2f\n", job, (total - driver) / messages, job, total / messages
}
