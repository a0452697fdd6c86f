# Draws the instructions of each provider, workload and threading level as an SVG bar chart.

function text(x, y, anchor, words) {
	printf "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words
}

function bar(x, y, width, colour) {
	printf "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"13\" fill=\"%s\"/>\n", x, y, width, colour
}

function cost(p, w, t) { return median(provider[p], "own/" workload[w] "/" threading[t]) }

END {
	section = "instructions"
	split("rustverbs stock-1.17 stock-2.6", provider)
	split("#c8501e #5b6b7c #b4bec8", colour)
	for (p = 1; p <= 3; p++)
		for (w = 1; w <= workloads; w++)
			longest = max(longest, max(cost(p, w, 1), cost(p, w, 2)))

	print "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 800 380\" width=\"800\" height=\"380\"" \
	      " font-family=\"sans-serif\" font-size=\"12\">"
	print "<rect width=\"800\" height=\"380\" fill=\"white\"/>"
	print "<text x=\"16\" y=\"26\" font-size=\"15\">The provider's instructions a message (fewer is better)</text>"
	for (p = 1; p <= 3; p++) {
		label = provider[p]
		sub(/-/, " ", label)
		bar(390 + 100 * p, 15, 13, colour[p])
		text(408 + 100 * p, 26, "start", label)
	}
	for (t = 1; t <= 2; t++) {
		left = 70 + 365 * (t - 1)
		text(left, 62, "start", "FI_THREAD_" toupper(threading[t]))
		for (w = 1; w <= workloads; w++) {
			top = 74 + 60 * (w - 1)
			if (t == 1)
				text(left - 10, top + 26, "end", workload[w])
			for (p = 1; p <= 3; p++) {
				width = 315 * cost(p, w, t) / longest
				bar(left, top + 15 * (p - 1), width, colour[p])
				text(left + width + 5, top + 15 * p - 4, "start", sprintf("%.0f", cost(p, w, t)))
			}
		}
	}
	print "</svg>"
}
