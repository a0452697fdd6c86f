# Draws a section's instructions for each contender, workload and threading level as an SVG bar chart.

function text(x, y, anchor, words) {
	printf "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words
}

function bar(x, y, width, colour) {
	printf "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"13\" fill=\"%s\"/>\n", x, y, width, colour
}

function cost(p, w, t) { return median(provider[p], "own/" prefix row[w] "/" threading[t]) }

END {
	section = order
	if (section == "tagged") {
		prefix = "tagged-"
		for (rows = 0; rows < tagged_workloads; rows++)
			row[rows + 1] = tagged_workload[rows + 1]
		split("rustverbs ucx stock+rxm-1.17", provider)
		split("rustverbs|UCX|verbs;ofi_rxm", label, "|")
	} else {
		for (rows = 0; rows < workloads; rows++)
			row[rows + 1] = workload[rows + 1]
		split("rustverbs stock-1.17 stock-2.6", provider)
		split("rustverbs|stock 1.17|stock 2.6", label, "|")
	}
	split("#c8501e #5b6b7c #b4bec8", colour)
	# rxm's search of a long list would flatten every other bar, so its bar is cut short.
	for (p = 1; p <= 3; p++)
		for (w = 1; w <= rows; w++)
			if (row[w] != "deep")
				longest = max(longest, max(cost(p, w, 1), cost(p, w, 2)))

	height = 80 + 60 * rows
	print "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 840 " height "\" width=\"840\" height=\"" height "\"" \
	      " font-family=\"sans-serif\" font-size=\"12\">"
	print "<rect width=\"840\" height=\"" height "\" fill=\"white\"/>"
	print "<text x=\"16\" y=\"26\" font-size=\"15\">Instructions a " (prefix ? "tagged " : "") "message (fewer is better)</text>"
	for (p = 1; p <= 3; p++) {
		bar(410 + 100 * p, 15, 13, colour[p])
		text(428 + 100 * p, 26, "start", label[p])
	}
	for (t = 1; t <= 2; t++) {
		left = 90 + 370 * (t - 1)
		text(left, 62, "start", "FI_THREAD_" toupper(threading[t]))
		for (w = 1; w <= rows; w++) {
			top = 74 + 60 * (w - 1)
			if (t == 1)
				text(left - 10, top + 26, "end", row[w])
			for (p = 1; p <= 3; p++) {
				width = 280 * min(1, cost(p, w, t) / longest)
				bar(left, top + 15 * (p - 1), width, colour[p])
				text(left + width + 5, top + 15 * p - 4, "start",
				     sprintf("%.0f%s", cost(p, w, t), cost(p, w, t) > longest ? " (cut)" : ""))
			}
		}
	}
	print "</svg>"
}
